//! The program and the libraries that it has loaded, as the loader lists them.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::{ptr, slice};

use libc::{Elf64_Phdr, dl_phdr_info};

use super::{at, thread_pointer};

/// Calls `visit` with each module and its program headers. The module stays mapped meanwhile.
pub(super) fn each_module<F: FnMut(&dl_phdr_info, &[Elf64_Phdr])>(mut visit: F) {
    unsafe extern "C" fn call<F: FnMut(&dl_phdr_info, &[Elf64_Phdr])>(
        module: *mut dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a module, and `each_module` lends its closure.
        unsafe {
            let headers = slice::from_raw_parts((*module).dlpi_phdr, (*module).dlpi_phnum.into());
            (*visit.cast::<F>())(&*module, headers);
        }
        0
    }
    // SAFETY: `call` gets the closure that it expects.
    unsafe { libc::dl_iterate_phdr(Some(call::<F>), (&raw mut visit).cast()) };
}

/// The first values of one module's thread-locals, and their offset from the thread pointer.
pub(super) struct Image {
    pub(super) offset: isize,
    pub(super) bytes: Box<[u8]>,
    #[cfg_attr(target_env = "gnu", expect(dead_code, reason = "glibc says what a block needs"))]
    pub(super) align: usize,
}

impl Image {
    /// The image of each module whose thread-locals the calling thread has.
    pub(super) fn all() -> Vec<Self> {
        let mut images = Vec::new();
        each_module(|module, headers| {
            if let Some(header) = headers.iter().find(|header| header.p_type == libc::PT_TLS)
                && !module.dlpi_tls_data.is_null()
            {
                let mut bytes = vec![0; header.p_memsz as usize].into_boxed_slice();
                let values = at(module.dlpi_addr as usize, header.p_vaddr as isize);
                // SAFETY: the header says that the module has this many first values there.
                let values = unsafe { slice::from_raw_parts(values, header.p_filesz as usize) };
                bytes[..values.len()].copy_from_slice(values);
                let offset = module.dlpi_tls_data.addr().wrapping_sub(thread_pointer()) as isize;
                images.push(Self { offset, bytes, align: header.p_align as usize });
            }
        });
        images
    }

    pub(super) fn range(&self) -> Range<isize> {
        self.offset..self.offset + self.bytes.len() as isize
    }

    /// # Safety
    /// The block at `pointer` must be the caller's, and have room for the image.
    #[inline]
    pub(super) unsafe fn write(&self, pointer: usize) {
        let Self { offset, bytes, .. } = self;
        // SAFETY: the caller's promise.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), at(pointer, *offset), bytes.len()) };
    }
}
