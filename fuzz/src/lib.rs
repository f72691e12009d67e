//! What the fuzz targets share.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, Rlimit, setrlimit};

/// A parser that believes a claimed length then fails, where Linux would let it overcommit.
const MAX_HEAP_BYTES: u64 = 1 << 30;

/// Makes a fuzz target of a module that has `samples` and `check`.
#[macro_export]
macro_rules! target {
    ($parser:ident) => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::prepare(stringify!($parser), $parser::samples()),
            |input: &[u8]| {
                $parser::check(input);
            }
        );
    };
}

/// Caps the heap, and puts the samples where `cargo fuzz` keeps this target's corpus.
pub fn prepare(target: &str, samples: Vec<Vec<u8>>) {
    let (current, maximum) = (Some(MAX_HEAP_BYTES), Some(MAX_HEAP_BYTES));
    setrlimit(Resource::Data, Rlimit { current, maximum }).expect("a limit can be lowered");
    let corpus = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/corpus")).join(target);
    fs::create_dir_all(&corpus).expect("the checkout is writable");
    for (number, sample) in samples.iter().enumerate() {
        fs::write(corpus.join(format!("sample-{number}")), sample).expect("the disk has room");
    }
}
