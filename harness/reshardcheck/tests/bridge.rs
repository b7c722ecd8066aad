//! The bridge to `cargo test`, seen from outside: this binary starts itself as a user's test target.

use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, fs, thread};

use libtest_mimic::{Arguments, Trial};
use reshardcheck::{Backend, Failure, Job, Reference, Tests};

const MODE: &str = "BRIDGE_TEST_MODE";
const BASELINE: &str = "BRIDGE_TEST_BASELINE";

struct Moody(String);

impl Backend for Moody {
    fn reshard(&self, job: &Job) -> Result<(), Failure> {
        match &*self.0 {
            "panics" => panic!("out of cheese"),
            "hangs" => thread::sleep(Duration::from_secs(600)),
            "errs" => drop(fs::read(job.source().join("absent"))?),
            "declines" => return Err(Failure::unsupported("not today")),
            "idles" => return Ok(()),
            _ => {}
        }
        Reference.reshard(job)
    }
}

fn play(mode: &str, arguments: &[&str], variables: &[(&str, &str)]) -> (bool, String) {
    let done = Command::new(env::current_exe().unwrap())
        .args(arguments)
        .env(MODE, mode)
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    (
        done.status.success(),
        String::from_utf8([done.stdout, done.stderr].concat()).unwrap(),
    )
}

#[track_caller]
fn expect((succeeded, output): (bool, String), should_succeed: bool, text: &str) {
    assert!(
        succeeded == should_succeed && output.contains(text),
        "{output}"
    );
}

const ONE: &[&str] = &["--exact", "exact::single-rank"];

fn each_misbehaviour_fails_its_test() {
    expect(play("works", ONE, &[]), true, "1 passed");
    expect(
        play("panics", ONE, &[]),
        false,
        "crashed: it panicked: out of cheese",
    );
    expect(play("hangs", ONE, &[]), false, "timeout");
    expect(
        play("errs", ONE, &[]),
        false,
        "crashed: it returned an error",
    );
    expect(play("idles", ONE, &[]), false, "was not written");
}

fn unsupported_is_ignored_also_for_nextest() {
    expect(
        play("declines", ONE, &[]),
        true,
        "0 passed; 0 failed; 1 ignored",
    );
    let listing = [ONE, &["--list", "--format", "terse", "--ignored"]].concat();
    expect(
        play("declines", &listing, &[]),
        true,
        "exact::single-rank: test",
    );
    assert!(!play("works", &listing, &[]).1.contains("single-rank"));
}

fn a_baseline_is_written_and_held() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("known.txt");
    let baseline = (BASELINE, path.to_str().unwrap());
    expect(
        play(
            "idles",
            ONE,
            &[baseline, ("RESHARDCHECK_UPDATE_BASELINE", "1")],
        ),
        true,
        "1 ignored",
    );
    assert!(
        fs::read_to_string(&path)
            .unwrap()
            .contains("\nsingle-rank wrong\n")
    );
    expect(play("works", ONE, &[baseline]), false, "unexpected pass");
    expect(play("panics", ONE, &[baseline]), false, "changed verdict");
    fs::write(&path, "no-such-case wrong\n").unwrap();
    expect(
        play("works", &["baseline::"], &[baseline]),
        false,
        "unknown id",
    );
}

fn main() -> ExitCode {
    if let Ok(mode) = env::var(MODE) {
        let limit = Duration::from_millis(if mode == "hangs" { 100 } else { 60_000 });
        return env::var(BASELINE)
            .into_iter()
            .fold(Tests::new(Moody(mode)).timeout(limit), Tests::baseline)
            .run();
    }
    let tests: [(&str, fn()); 3] = [
        (
            "each_misbehaviour_fails_its_test",
            each_misbehaviour_fails_its_test,
        ),
        (
            "unsupported_is_ignored_also_for_nextest",
            unsupported_is_ignored_also_for_nextest,
        ),
        (
            "a_baseline_is_written_and_held",
            a_baseline_is_written_and_held,
        ),
    ];
    let trial = |(name, test): (&str, fn())| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    };
    libtest_mimic::run(&Arguments::from_args(), tests.map(trial).into()).exit_code()
}
