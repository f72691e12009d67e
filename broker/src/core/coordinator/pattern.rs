//! Clients' regular expressions, which have RE2's syntax and match in linear time.

use regex_lite::{Error, Regex, RegexBuilder};

const MAX_COMPILED_BYTES: usize = 1 << 20;

/// An expression that matches only whole names.
pub(super) fn compile_whole(pattern: &str) -> Result<Regex, Error> {
    let compile = |pattern: &str| {
        RegexBuilder::new(pattern)
            .size_limit(MAX_COMPILED_BYTES)
            .build()
    };
    // Alone first, or an unbalanced one such as `a)|(b` would pass.
    compile(pattern)?;
    compile(&format!("^(?:{pattern})$"))
}
