//! What a file contributes to a plan.

/// Shrinks or stretches a workload that was written for other hardware.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scale {
    /// Multiplies a fixed rate.
    pub rate: f64,
    /// Multiplies the warm-up and the test's duration.
    pub duration: f64,
}

impl Default for Scale {
    fn default() -> Self {
        Self {
            rate: 1.0,
            duration: 1.0,
        }
    }
}

/// What one file contributes to its cells.
#[derive(Default)]
pub(super) struct Part {
    /// Keys of a plan, with their values.
    pub keys: Vec<(String, String)>,
    pub notes: Vec<String>,
    /// Of a workload: its consumers, over all topics and subscriptions.
    pub consumers: u64,
}

impl Part {
    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.keys.push((key.into(), value.to_string()));
    }
}
