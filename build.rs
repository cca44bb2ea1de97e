//! Assembles the switch for the target's architecture.

use std::env;

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name} for build scripts"))
}

fn main() {
    println!("cargo::rerun-if-changed=asm");

    let arch: String = variable("CARGO_CFG_TARGET_ARCH");
    let supported: bool = variable("CARGO_CFG_TARGET_OS") == "linux"
        && matches!(arch.as_str(), "x86_64" | "aarch64")
        && variable("CARGO_CFG_TARGET_POINTER_WIDTH") == "64"
        && variable("CARGO_CFG_TARGET_ENDIAN") == "little";
    if !supported {
        let target: String = variable("TARGET");
        println!(
            "cargo::error=parkway runs on Linux, on x86_64 or aarch64; the target is {target}"
        );
        return;
    }

    // `cfg(sanitize)` is unstable, but cargo passes it on to build scripts.
    let sanitizers = env::var("CARGO_CFG_SANITIZE").unwrap_or_default();
    for (sanitizer, name) in [("address", "parkway_asan"), ("thread", "parkway_tsan")] {
        println!("cargo::rustc-check-cfg=cfg({name})");
        if sanitizers.split(',').any(|used| used == sanitizer) {
            println!("cargo::rustc-cfg={name}");
        }
    }

    // The version in every symbol lets two releases of the crate link into one program.
    let version = variable("CARGO_PKG_VERSION").replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let suffix = format!("_v{version}");
    println!("cargo::rustc-env=PARKWAY_SYMBOL_SUFFIX={suffix}");

    cc::Build::new()
        .file(format!("asm/{arch}.S"))
        .define("SYMBOL_SUFFIX", suffix.as_str())
        .compile(&format!("parkway{suffix}"));
}
