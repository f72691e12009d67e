//! Static SVG charts. They use no script and no style sheet, so they look the same in the page,
//! in a README and in print.

mod axis;
mod figure;
mod plot;
mod svg;

pub(super) use axis::Axis;
pub(super) use figure::{CHARTS_DIR, Figure};
pub(super) use plot::{Plot, Point, Series};
pub(super) use svg::Style;
