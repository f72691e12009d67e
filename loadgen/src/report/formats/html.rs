//! The page: one file, with no script and nothing to fetch.

use askama::Template;

use crate::report::chart::Body;
use crate::report::document::{Block, Column, Document, Row, Text, Tone, unbroken};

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

impl Column {
    /// A title that lists settings breaks between them. Others may break at any space.
    fn heading(&self) -> String {
        if self.title.contains(", ") {
            unbroken(&self.title)
        } else {
            self.title.clone()
        }
    }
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

/// These are kept on one line where the screen allows.
impl Text {
    /// Such as a figure with its unit.
    fn is_short(&self) -> bool {
        self.main.contains([' ', '-']) && self.main.chars().count() <= 12
    }

    /// Such as a row's name.
    fn is_label(&self) -> bool {
        self.main.chars().count() <= 42
    }
}
