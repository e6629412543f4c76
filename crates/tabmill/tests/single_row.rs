//! This test has a binary of its own, because it counts the allocations of the whole process.

use tabmill::{Column, FitOptions, Table};

#[test]
fn one_row_allocates_nothing() {
    let x = Column::numbers("x", (0..90).collect::<Vec<i32>>());
    let table = Table::new([
        x,
        Column::values("c", ["a", "b"].repeat(45)),
        Column::values("y", [1, 2, 3].repeat(30)),
    ]);
    let table = table.unwrap();
    let options = FitOptions::new("y").set("boost.n_estimators", 20).set("mlp.epochs", 3);
    for models in [&["boost"][..], &["mlp"], &["boost", "mlp"]] {
        let mut options = options.clone();
        options.params.retain(|name, _| models.iter().any(|family| name.starts_with(family)));
        options.models = models.iter().map(|&family| family.into()).collect();
        options.effort = Some("fast".into());
        let model = tabmill::fit(&table, &options).unwrap();
        let mut probabilities = [0.0; 3];
        let mut predict = || {
            assert_eq!(model.predict_row(&[7.5.into(), "b".into()], &mut probabilities).unwrap(), 0)
        };
        predict();
        assert_eq!(allocation_counter::measure(predict).count_total, 0);
    }
}
