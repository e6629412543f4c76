//! The fuzz target for text tables, whose format and notation are detected.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use tabmill::{Model, PredictOptions, ReadOptions, Silent, Table};

use crate::{assert_not_internal, released, temporary_file};

pub fn seeds() -> Vec<Vec<u8>> {
    let texts = [
        "size,count\n1.5,2\n,3\nNA,\"4\"\n",
        "\u{feff}sep=;\r\nsize;count;day\r\n1.234,5;(12);31.12.24\r\n2,5;45%;01.02.2024 13:45\r\n",
        "Report\n\nsize\tcount\tnote\n$1,200\t1'234\t\"a \"\"b\"\"\nc\"\n$3\t5\t007\nTotal\t1239\t\n",
        "size|count|when|then\n1e3|13:45|2024-12-31T10:00:00.5+01:00|December 31, 2024\n-inf|1:02:03|2024/1/2|31-Dec-2024 1:05 PM\n",
        "\"size\",\"count\"\n\"1\",12 €,yes\n\"2\",1 234 €,no\n",
        "{\"size\": 1.5, \"count\": \"2\", \"b\": true}\n{\"size\": null, \"c\": \"2024-01-01\"}\n",
    ];
    let wide = "\u{feff}size,count\n1,é\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    texts.map(Vec::from).into_iter().chain([wide, b"size,count\n\xe9,2\n".to_vec()]).collect()
}

pub fn libsvm_seeds() -> Vec<Vec<u8>> {
    [
        "1 1:0.5 3:2\n-1 2:1e-3\n0\n",
        "2 qid:1 0:1 7:nan # a remark\r\n0 qid:2 1:-inf\r\n",
        "# above\n1,2 1:1\n+1\t2:3  99999999999:4\n",
    ]
    .map(Vec::from)
    .into()
}

/// Whether a LIBSVM input has a column index from 10,000 up to the limit. Such a table is valid,
/// but takes seconds to read.
fn is_wide(bytes: &[u8]) -> bool {
    let digits = |text: &[u8]| text.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let index = |text: &[u8]| str::from_utf8(&text[text.len() - digits(text)..]).ok()?.parse().ok();
    let before_colons =
        bytes.split_inclusive(|&byte| byte == b':').filter_map(|part| part.strip_suffix(b":"));
    before_colons
        .filter_map(index)
        .any(|index| (10_000..=tabmill::internal::MAX_COLUMNS).contains(&index))
}

pub fn feed(bytes: &[u8]) {
    static MODEL: LazyLock<Model> =
        LazyLock::new(|| Model::load(released("models/gp-cg.tabmill")).expect("it is stored"));
    if is_wide(bytes) {
        return;
    }
    let file = temporary_file(bytes);
    let mut options = PredictOptions::default();
    options.threads = Some(1);
    let read = assert_not_internal(Table::read(file.path()));
    let described =
        tabmill::describe(file.path(), &BTreeMap::new(), &ReadOptions::default(), &Silent);
    if let (Some(read), Some(described)) = (read, assert_not_internal(described)) {
        assert_eq!(read.rows(), described.rows);
    }
    // Predicting takes another path through the reader: in batches, and with a known schema.
    assert_not_internal(MODEL.predict_with(file.path().into(), &options, &Silent));
}
