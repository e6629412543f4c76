//! libFuzzer on the parser that `TABMILL_FUZZ` names. `scripts/fuzz` runs it.

#![no_main]

use std::sync::LazyLock;

use tabmill_fuzz::{PARSERS, Parser};

static PARSER: LazyLock<&Parser> = LazyLock::new(|| {
    let name = std::env::var("TABMILL_FUZZ").unwrap_or_default();
    PARSERS.iter().find(|parser| parser.name == name).expect("TABMILL_FUZZ names a parser")
});

libfuzzer_sys::fuzz_target!(
    init: {
        // libFuzzer's panic hook would also stop at other libraries' panics, which tabmill catches.
        drop(std::panic::take_hook());
        for (index, seed) in (PARSER.seeds)().iter().enumerate() {
            std::fs::write(format!("corpus/seed-{index}"), seed).expect("there is a corpus");
        }
    },
    |bytes: &[u8]| (PARSER.feed)(bytes)
);
