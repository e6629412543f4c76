//! Parquet layouts that PyArrow does not write.

use std::path::Path;
use std::sync::Arc;

use parquet::data_type::Int32Type;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use tabmill::FitOptions;

const ROWS: usize = 60;

/// `tags` has two values in each row, and no LIST annotation.
fn write_repeated_field(path: &Path) {
    let schema = "message table { required int32 x; repeated int32 tags; required int32 y; }";
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let file = std::fs::File::create(path).unwrap();
    let mut writer = SerializedFileWriter::new(file, schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let values: Vec<i32> = (0..ROWS as i32).map(|row| row % 20).collect();
    let definitions = [1; 2 * ROWS];
    let repetitions = [0, 1].repeat(ROWS);
    for is_repeated in [false, true, false] {
        let mut column = group.next_column().unwrap().unwrap();
        let typed = column.typed::<Int32Type>();
        match is_repeated {
            true => typed.write_batch(&values.repeat(2), Some(&definitions), Some(&repetitions)),
            false => typed.write_batch(&values, None, None),
        }
        .unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    writer.close().unwrap();
}

#[test]
fn a_repeated_field_with_no_annotation_is_a_list_and_no_damage() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("table.parquet");
    write_repeated_field(&path);
    let mut options = FitOptions::new("y").set("boost.n_estimators", 4);
    options.models = vec!["boost".to_owned()];
    let refusal = tabmill::fit(&path, &options).unwrap_err().to_string();
    assert!(refusal.contains("\"tags\"") && !refusal.contains("damaged"), "{refusal}");
    options.drop = vec!["tags".to_owned()];
    assert_eq!(tabmill::fit(&path, &options).unwrap().rows(), ROWS as u64);
}
