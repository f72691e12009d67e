//! How the kernel schedules a helper thread.
#![allow(unsafe_code)]

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Priority {
    /// Somebody waits for its work.
    Prompt,
    /// It keeps its share of the processor, but does not take it from a thread that wakes it. An
    /// event loop would otherwise lose milliseconds each time that it hands out a job.
    Background,
}

impl Priority {
    pub(super) fn apply_to_this_thread(self) {
        if self == Self::Background {
            // SAFETY: `sched_param` is plain integers, so zeros are valid, and it outlives the call.
            // A refusal leaves the thread as it was.
            unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()) };
        }
    }
}
