//! The page: one file, with no script and nothing to fetch.

use askama::Template;

use crate::report::document::{Block, Document, Row, Tone};
use crate::report::text::unbroken;

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    document: &'a Document,
}

pub(in crate::report) fn render(document: &Document) -> String {
    Page { document }
        .render()
        .expect("the template only formats strings")
}

impl Tone {
    fn class(self) -> &'static str {
        match self {
            Self::Plain => "",
            Self::Muted => "muted",
            Self::Caution => "caution",
            Self::Alarm => "alarm",
        }
    }
}
