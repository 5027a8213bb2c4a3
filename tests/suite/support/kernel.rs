//! Older kernels, made by having seccomp answer `ENOSYS` to what they lack.

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

const SETXATTRAT: i64 = 463;
const GETXATTRAT: i64 = 464;

#[derive(Clone, Copy, Debug)]
pub enum Kernel {
    This,
    /// Before 6.13, as on RHEL 9 and 10.
    WithoutXattrat,
    /// Before 5.6, as on RHEL 8.
    WithoutOpenat2,
    /// The same, under a profile that denies `unshare`.
    WithoutUnshare,
}

impl Kernel {
    pub const ALL: [Self; 4] =
        [Self::This, Self::WithoutXattrat, Self::WithoutOpenat2, Self::WithoutUnshare];

    /// Runs `test` on a thread that sees this kernel, as do the threads and processes it starts.
    pub fn run<T: Send>(self, test: impl FnOnce() -> T + Send) -> T {
        let calls = [SETXATTRAT, GETXATTRAT, libc::SYS_openat2, libc::SYS_unshare];
        let missing = match self {
            Self::This => return test(),
            Self::WithoutXattrat => &calls[..2],
            Self::WithoutOpenat2 => &calls[..3],
            Self::WithoutUnshare => &calls[..],
        };
        let rules = missing.iter().map(|&call| (call, Vec::new())).collect();
        let enosys = SeccompAction::Errno(libc::ENOSYS.cast_unsigned());
        let architecture = std::env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, enosys, architecture).unwrap();
        let program = BpfProgram::try_from(filter).unwrap();
        std::thread::scope(|scope| {
            let filtered =
                std::thread::Builder::new().name(format!("{self:?}")).spawn_scoped(scope, || {
                    seccompiler::apply_filter(&program).unwrap();
                    test()
                });
            filtered.unwrap().join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}
