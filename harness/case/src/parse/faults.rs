//! Gathers the faults of one record, so that its author learns of them all at once.

use reshardcheck_core::Refusal;

#[derive(Default)]
pub(super) struct RecordFaults(Vec<Refusal>);

impl RecordFaults {
    pub(super) fn note<T>(&mut self, checked: Result<T, Refusal>) -> Option<T> {
        checked.map_err(|fault| self.0.push(fault)).ok()
    }

    pub(super) fn or_default<T: Default>(&mut self, checked: Result<T, Refusal>) -> T {
        self.note(checked).unwrap_or_default()
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    /// Returns `record` if there is no fault. Otherwise it returns the first fault, with the others
    /// added to its message.
    pub(super) fn into_result<T>(self, record: T) -> Result<T, Refusal> {
        let mut faults = self.0.into_iter();
        let Some(mut first) = faults.next() else {
            return Ok(record);
        };
        for other in faults {
            first.message = format!("{}; also, {}", first.message, other.message);
        }
        Err(first)
    }
}
