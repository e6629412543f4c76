//! Holds the committed header to the source. To renew it:
//!
//! `TABMILL_RENEW_HEADER=1 cargo test --workspace --test c_header`

use std::path::Path;

#[test]
fn the_committed_header_is_what_cbindgen_makes() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config);
    let mut header = Vec::new();
    builder.with_src(folder.join("src/lib.rs")).generate().unwrap().write(&mut header);
    let path = folder.join("include/tabmill.h");
    if std::env::var_os("TABMILL_RENEW_HEADER").is_some() {
        std::fs::write(&path, &header).unwrap();
    }
    assert!(
        std::fs::read(path).unwrap() == header,
        "tabmill.h is out of date. Run TABMILL_RENEW_HEADER=1 cargo test --workspace --test c_header"
    );
}
