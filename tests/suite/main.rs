//! Tests of the library and the binary together, with real xattrs and mounts.
//!
//! Each test gets a mount namespace of its own, in which `/mnt`, `/run`, `/srv` and `/var/lib` are
//! empty. See [`support::harness`] for what happens without the privilege to make one.

#![expect(clippy::wildcard_imports, reason = "`support` is the tests' vocabulary")]

/// Lists a module's tests by what they need. One that is left out is reported as dead code.
macro_rules! tests {
    ($($need:ident: [$($test:ident),* $(,)?]),* $(,)?) => {
        pub const TESTS: &[crate::support::harness::Test] = &[$($(crate::support::harness::Test {
            name: concat!(module_path!(), "::", stringify!($test)),
            need: crate::support::harness::Need::$need,
            run: $test,
        }),*),*];
    };
}

mod advice;
mod audit;
mod churn;
mod commands;
mod containerd;
mod continuing;
mod copy_to;
mod covering;
mod crowds;
mod dropped_context;
mod ending;
mod enforcing;
mod engines;
mod explain;
mod explain_gone;
mod explain_input;
mod explain_mounts;
mod explain_texts;
mod failures;
mod fleet;
mod full_node;
mod hook;
mod hooks_dirs;
mod host_volumes;
mod install;
mod kubelet;
mod lasting;
mod marks;
mod model;
mod neighbours;
mod on_node;
mod one_engine;
mod pods;
mod prelabel;
mod preview;
mod quick;
mod races;
mod records;
mod released;
mod repairs;
mod runtime;
mod shared_volumes;
mod snapshots;
mod spelling;
mod support;
mod try_skip;
mod undo;
mod usable;
mod walk;
mod watch;
mod watch_hook;

fn main() -> std::process::ExitCode {
    support::harness::run(&[
        model::TESTS,
        one_engine::TESTS,
        walk::TESTS,
        races::TESTS,
        failures::TESTS,
        continuing::TESTS,
        marks::TESTS,
        crowds::TESTS,
        ending::TESTS,
        churn::TESTS,
        snapshots::TESTS,
        commands::TESTS,
        kubelet::TESTS,
        runtime::TESTS,
        hook::TESTS,
        pods::TESTS,
        neighbours::TESTS,
        engines::TESTS,
        usable::TESTS,
        shared_volumes::TESTS,
        dropped_context::TESTS,
        covering::TESTS,
        spelling::TESTS,
        full_node::TESTS,
        host_volumes::TESTS,
        install::TESTS,
        released::TESTS,
        hooks_dirs::TESTS,
        copy_to::TESTS,
        containerd::TESTS,
        on_node::TESTS,
        try_skip::TESTS,
        prelabel::TESTS,
        advice::TESTS,
        audit::TESTS,
        quick::TESTS,
        lasting::TESTS,
        watch::TESTS,
        watch_hook::TESTS,
        fleet::TESTS,
        repairs::TESTS,
        preview::TESTS,
        records::TESTS,
        undo::TESTS,
        explain::TESTS,
        explain_mounts::TESTS,
        explain_gone::TESTS,
        explain_input::TESTS,
        explain_texts::TESTS,
        enforcing::kernel::TESTS,
        enforcing::engines::TESTS,
        enforcing::nfs::TESTS,
        enforcing::podman::TESTS,
    ])
}
