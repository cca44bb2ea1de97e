//! The return addresses on a frozen stack, from the unwind tables in `.eh_frame`.
//!
//! The system's unwinder can start only from its caller, and reads the tables again for each frame.
//! This one reads them once for each call site, and reads no word outside the stack.
//!
//! A thread may be parked inside the allocator or the loader, with their lock, and cannot wake while
//! it is held. So nothing calls either during a hold.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, Register, RegisterRule,
    UnwindContext, UnwindSection, Vendor,
};

use super::objects::{self, Object};
use super::state::State;
use super::{Held, Thread};
use crate::switch::{Frozen, Sp};

/// A backtrace has the innermost frames of a deeper stack.
pub(crate) const MAX_FRAMES: usize = 256;

#[cfg(target_arch = "x86_64")]
mod arch {
    use super::{Register, Vendor};

    pub(super) const VENDOR: Vendor = Vendor::Default;
    pub(super) const STACK_POINTER: Register = gimli::X86_64::RSP;
    pub(super) const FRAME_POINTER: Register = gimli::X86_64::RBP;
    pub(super) const RETURN_ADDRESS: Register = gimli::X86_64::RA;

    pub(super) fn without_signature(address: usize) -> usize {
        address
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use super::{Register, Vendor};

    pub(super) const VENDOR: Vendor = Vendor::AArch64;
    pub(super) const STACK_POINTER: Register = gimli::AArch64::SP;
    pub(super) const FRAME_POINTER: Register = gimli::AArch64::X29;
    pub(super) const RETURN_ADDRESS: Register = gimli::AArch64::X30;

    pub(super) fn without_signature(mut address: usize) -> usize {
        // SAFETY: this is `xpaclri`, which changes only x30, or a `nop` without pointer
        // authentication.
        unsafe { std::arch::asm!("hint 7", inout("x30") address, options(nomem, nostack)) };
        address
    }
}

/// How to get from a call site to its function's caller.
#[derive(Clone, Copy)]
struct Rule {
    /// The caller's stack pointer is this far from the frame pointer, or else the stack pointer.
    distance: isize,
    from_frame_pointer: bool,
    /// Where these were saved, from the caller's stack pointer.
    return_address: isize,
    frame_pointer: Option<isize>,
}

/// `None` for the outermost frame, for code without tables, and for a rule that is an expression.
fn rule_at(object: &Object<'_>, address: usize) -> Option<Rule> {
    let index_at = object.unwind_index()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index_at as u64);
    let index = EhFrameHdr::new(object.table_at(index_at)?, NativeEndian).parse(&bases, 8).ok()?;
    let entries_at = index.eh_frame_ptr().direct().ok()?;
    let bases = bases.set_eh_frame(entries_at);
    let mut entries = EhFrame::new(object.table_at(entries_at as usize)?, NativeEndian);
    entries.set_vendor(arch::VENDOR);

    let (mut context, address) = (UnwindContext::new(), address as u64);
    let row = index
        .table()?
        .unwind_info_for_address(&entries, &bases, &mut context, address, EhFrame::cie_from_offset)
        .ok()?;
    let saved = |register: Register| match row.register(register) {
        Some(RegisterRule::Offset(offset)) => Some(offset as isize),
        _ => None,
    };
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
    [arch::STACK_POINTER, arch::FRAME_POINTER].contains(&register).then_some(Rule {
        distance: offset as isize,
        from_frame_pointer: register == arch::FRAME_POINTER,
        return_address: saved(arch::RETURN_ADDRESS)?,
        frame_pointer: saved(arch::FRAME_POINTER),
    })
}

#[derive(Clone, Copy)]
pub(super) struct Registers {
    pub(super) pc: usize,
    pub(super) sp: usize,
    frame_pointer: usize,
}

#[derive(Default)]
pub(crate) struct Unwinder {
    /// By return address.
    rules: BTreeMap<usize, Option<Rule>>,
    /// Has room for `MAX_FRAMES` before each hold.
    returns: Vec<usize>,
}

impl Unwinder {
    /// Returns the thread's state and its return addresses, from the innermost outwards. If it is
    /// waiting, this also calls `read`, which must not allocate, during the same hold.
    pub(crate) fn inspect(
        &mut self,
        thread: &Thread,
        read: impl FnOnce(&Held<'_>),
    ) -> (State, Vec<usize>) {
        loop {
            self.returns.clear();
            self.returns.reserve(MAX_FRAMES);
            let held = match Held::new(thread) {
                Ok(held) => held,
                Err(state) => return (state, Vec::new()),
            };
            let Err(unknown) = self.walk(&held) else {
                let state = held.state;
                read(&held);
                drop(held);
                // The first is in the switch, and tells only what kind of thread ran next.
                return (state, self.returns.get(1..).unwrap_or_default().to_vec());
            };
            drop(held);
            self.learn(unknown);
        }
    }

    /// Looks up the rule for a return address. The caller holds no thread.
    pub(super) fn learn(&mut self, address: usize) {
        // The byte before a return address belongs to the call, even one that never returns.
        let call = address.wrapping_sub(1);
        self.rules.insert(address, objects::with_object(call, |object| rule_at(object, call)));
    }

    /// The last frame that can be reached, or as an error an address to [`learn`](Self::learn).
    ///
    /// # Safety
    /// `stack` is frozen at `frozen`.
    pub(super) unsafe fn outermost(
        &self,
        frozen: Sp,
        stack: &Range<usize>,
    ) -> Result<Registers, usize> {
        // SAFETY: the caller's promise.
        let mut registers = unsafe { registers_at(frozen) };
        loop {
            let rule = self.rules.get(&registers.pc).ok_or(registers.pc)?;
            // SAFETY: as above.
            match rule.and_then(|rule| unsafe { caller(rule, registers, stack) }) {
                Some(next) => registers = next,
                None => return Ok(registers),
            }
        }
    }

    /// Fills `returns`, or fails with an address whose rule has yet to be looked up.
    fn walk(&mut self, thread: &Held<'_>) -> Result<(), usize> {
        for (frozen, bounds) in thread.stacks() {
            // SAFETY: the hold keeps the stack frozen there.
            let mut next = Some(unsafe { registers_at(frozen) });
            while let Some(registers) = next.filter(|_| self.returns.len() < MAX_FRAMES) {
                self.returns.push(registers.pc);
                let rule = self.rules.get(&registers.pc).ok_or(registers.pc)?;
                // SAFETY: as above.
                next = rule.and_then(|rule| unsafe { caller(rule, registers, &bounds) });
            }
        }
        Ok(())
    }
}

/// # Safety
/// `stack` is frozen.
unsafe fn caller(rule: Rule, callee: Registers, stack: &Range<usize>) -> Option<Registers> {
    let base = if rule.from_frame_pointer { callee.frame_pointer } else { callee.sp };
    let sp = base.checked_add_signed(rule.distance)?;
    let read = |offset: isize| {
        let address = sp.checked_add_signed(offset)?;
        let inside = stack.start <= callee.sp && (callee.sp..stack.end).contains(&address);
        (inside && address.is_multiple_of(size_of::<usize>())).then(|| {
            // SAFETY: the word is in the live part of the stack. It is a saved register, which
            // only the frozen function itself would write.
            unsafe { ptr::with_exposed_provenance::<usize>(address).read_volatile() }
        })
    };
    let pc = arch::without_signature(read(rule.return_address)?);
    let frame_pointer = rule.frame_pointer.map_or(Some(callee.frame_pointer), read)?;
    (sp > callee.sp).then_some(Registers { pc, sp, frame_pointer })
}

/// # Safety
/// A stack is frozen at `frozen`.
unsafe fn registers_at(frozen: Sp) -> Registers {
    let frame: *const Frozen = ptr::with_exposed_provenance(frozen.addr());
    // SAFETY: the caller's promise.
    let (pc, frame_pointer) = unsafe { ((*frame).pc, (*frame).frame_pointer) };
    Registers { pc, sp: frozen.addr() + size_of::<Frozen>(), frame_pointer }
}
