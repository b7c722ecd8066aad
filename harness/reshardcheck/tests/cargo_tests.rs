//! Tests `reshardcheck::Tests` from outside: this binary starts itself again as a user's test target.

use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, fs, thread};

use libtest_mimic::{Arguments, Trial};
use reshardcheck::{Backend, Failure, Job, Reference, Tests};

const MODE: &str = "CARGO_TESTS_MODE";
const BASELINE: &str = "CARGO_TESTS_BASELINE";

struct MisbehavingBackend(String);

impl Backend for MisbehavingBackend {
    fn reshard(&self, job: &Job) -> Result<(), Failure> {
        match &*self.0 {
            "panics" => panic!("out of cheese"),
            "hangs" => thread::sleep(Duration::from_secs(600)),
            "errs" => drop(fs::read(job.source().join("absent"))?),
            "declines" => return Err(Failure::unsupported("not today")),
            "idles" => return Ok(()),
            "reads-config" => drop(fs::read(job.source().join("config.json"))?),
            _ => {}
        }
        Reference.reshard(job)
    }
}

fn run_as_user(mode: &str, arguments: &[&str], variables: &[(&str, &str)]) -> (bool, String) {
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
    expect(run_as_user("works", ONE, &[]), true, "1 passed");
    expect(
        run_as_user("panics", ONE, &[]),
        false,
        "crashed: it panicked: out of cheese",
    );
    expect(run_as_user("hangs", ONE, &[]), false, "timeout");
    expect(
        run_as_user("errs", ONE, &[]),
        false,
        "crashed: it returned an error",
    );
    expect(run_as_user("idles", ONE, &[]), false, "was not written");
}

fn unsupported_is_ignored_also_for_nextest() {
    expect(
        run_as_user("declines", ONE, &[]),
        true,
        "0 passed; 0 failed; 1 ignored",
    );
    let listing = [ONE, &["--list", "--format", "terse", "--ignored"]].concat();
    expect(
        run_as_user("declines", &listing, &[]),
        true,
        "exact::single-rank: test",
    );
    assert!(
        !run_as_user("works", &listing, &[])
            .1
            .contains("single-rank")
    );
}

fn a_run_that_checked_nothing_fails() {
    expect(
        run_as_user("declines", &["exact::single-rank"], &[]),
        false,
        "nothing was checked",
    );
}

fn a_model_job_has_its_config() {
    let model = ["--exact", "models::llama-megatron-tp2-to-hf"];
    expect(run_as_user("reads-config", &model, &[]), true, "1 passed");
    expect(run_as_user("reads-config", ONE, &[]), false, "crashed");
}

fn a_baseline_is_written_and_held() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("known.txt");
    let baseline = (BASELINE, path.to_str().unwrap());
    expect(
        run_as_user(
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
    expect(
        run_as_user("works", ONE, &[baseline]),
        false,
        "unexpected pass",
    );
    expect(
        run_as_user("panics", ONE, &[baseline]),
        false,
        "changed verdict",
    );
    fs::write(&path, "no-such-case wrong\n").unwrap();
    expect(
        run_as_user("works", &["baseline::"], &[baseline]),
        false,
        "unknown id",
    );
}

fn main() -> ExitCode {
    if let Ok(mode) = env::var(MODE) {
        let limit = Duration::from_millis(if mode == "hangs" { 100 } else { 60_000 });
        return env::var(BASELINE)
            .into_iter()
            .fold(
                Tests::new(MisbehavingBackend(mode))
                    .with_models_suite()
                    .timeout(limit),
                Tests::baseline,
            )
            .run();
    }
    let tests: [(&str, fn()); 5] = [
        (
            "a_run_that_checked_nothing_fails",
            a_run_that_checked_nothing_fails,
        ),
        ("a_model_job_has_its_config", a_model_job_has_its_config),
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
