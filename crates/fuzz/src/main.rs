//! libFuzzer on the parser that `TABMILL_FUZZ` names. `scripts/fuzz` runs it.

#![no_main]

use std::sync::LazyLock;

use tabmill_fuzz::{PARSERS, Parser};

static PARSER: LazyLock<&Parser> = LazyLock::new(|| {
    let name = std::env::var("TABMILL_FUZZ").unwrap_or_default();
    PARSERS.iter().find(|own| own.name == name).expect("TABMILL_FUZZ names a parser")
});

libfuzzer_sys::fuzz_target!(
    init: {
        // libFuzzer's own hook would also stop at the panics of other libraries that tabmill expects.
        drop(std::panic::take_hook());
        for (number, seed) in (PARSER.seeds)().iter().enumerate() {
            std::fs::write(format!("corpus/seed-{number}"), seed).expect("there is a corpus");
        }
    },
    |bytes: &[u8]| (PARSER.feed)(bytes)
);
