//! Serves jobs and verdicts to a backend that runs in its own process, such as pytest.
