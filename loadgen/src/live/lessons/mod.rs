//! Guided lessons: what to press, what to expect, and then what happened and why.

mod catalogue;
mod script;

pub use catalogue::LESSONS;
pub use script::Lesson;
pub(super) use script::LessonRun;
