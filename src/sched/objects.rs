//! Finds the program or shared library that a code address is in.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::{ptr, slice};

use libc::{Elf64_Phdr, PF_R, PT_GNU_EH_FRAME, PT_LOAD, dl_phdr_info};

/// The program, or a shared library.
pub(crate) struct Object<'a> {
    /// Empty for the program, except under musl.
    pub(crate) path: &'a CStr,
    /// What has been added to the addresses in the file.
    pub(crate) bias: usize,
    headers: &'a [Elf64_Phdr],
}

impl<'a> Object<'a> {
    /// The loaded, readable segment around `address`.
    fn segment(&self, address: usize) -> Option<Range<usize>> {
        let loaded =
            self.headers.iter().filter(|it| it.p_type == PT_LOAD && it.p_flags & PF_R != 0);
        let extent = |header: &Elf64_Phdr| {
            let start = self.bias.wrapping_add(header.p_vaddr as usize);
            start..start + header.p_memsz as usize
        };
        loaded.map(extent).find(|extent| extent.contains(&address))
    }

    /// From an unwind table, whose length is not recorded, to the end of its segment.
    pub(super) fn table_at(&self, address: usize) -> Option<&'a [u8]> {
        let length = self.segment(address)?.end - address;
        // SAFETY: the segment is mapped and readable during `'a`. Linkers put these tables in a
        // segment that is not written.
        Some(unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), length) })
    }

    /// The address of `.eh_frame_hdr`.
    pub(super) fn unwind_index(&self) -> Option<usize> {
        let header = self.headers.iter().find(|header| header.p_type == PT_GNU_EH_FRAME)?;
        Some(self.bias.wrapping_add(header.p_vaddr as usize))
    }
}

/// Calls `f` with the file that `address` is in, which cannot be unloaded meanwhile.
pub(crate) fn with_object<R>(address: usize, f: impl Fn(&Object<'_>) -> Option<R>) -> Option<R> {
    type Visitor<'a> = &'a mut dyn FnMut(&Object<'_>) -> bool;

    unsafe extern "C" fn call(info: *mut dl_phdr_info, _: usize, visitor: *mut c_void) -> c_int {
        // SAFETY: the loader describes one file, and passes on the pointer that it is given below.
        unsafe {
            let (name, headers) = ((*info).dlpi_name, (*info).dlpi_phdr);
            let object = Object {
                path: if name.is_null() { c"" } else { CStr::from_ptr(name) },
                bias: (*info).dlpi_addr as usize,
                headers: if headers.is_null() {
                    &[]
                } else {
                    slice::from_raw_parts(headers, (*info).dlpi_phnum.into())
                },
            };
            (*visitor.cast::<Visitor<'_>>())(&object).into()
        }
    }

    let mut result: Option<R> = None;
    let mut visitor: Visitor<'_> = &mut |object| {
        let found = object.segment(address).is_some();
        if found {
            result = f(object);
        }
        found
    };
    // SAFETY: `call` takes the pointer for what it is, and it is not kept.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visitor).cast()) };
    result
}
