use std::fs;
use std::process::Command;

use crate::support::Sandbox;

#[test]
fn manual_pages_and_completions_know_the_subcommands_flags() {
    let sandbox = Sandbox::new();
    sandbox.succeed("man man/man1");
    let page = |name| fs::read_to_string(sandbox.path("man/man1").join(name)).unwrap();
    assert!(page("acklog.1").contains(r"acklog\-cluster(1)"));
    assert!(page("acklog-cluster.1").contains(r"\-\-plain"));
    let error = sandbox.fail("man man/man1/acklog.1");
    assert!(error.contains("cannot write the manual pages"), "{error}");

    fs::write(sandbox.path("script"), sandbox.succeed("completions bash")).unwrap();
    let tab = "source ./script; COMP_WORDS=(acklog lab --qu); COMP_CWORD=2; \
               _acklog acklog --qu lab; echo ${COMPREPLY[@]}";
    let mut bash = Command::new("bash");
    let offered = bash.current_dir(sandbox.path("")).args(["-c", tab]);
    assert_eq!(offered.output().unwrap().stdout, b"--quick\n");
}
