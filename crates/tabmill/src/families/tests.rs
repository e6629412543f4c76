use crate::{Column, FitOptions, Model, Table};

#[test]
fn a_registered_family_takes_part_in_the_search_and_is_saved_and_loaded() {
    let x: Vec<f64> = (0..40).map(|row| f64::from(row * 7 % 40) - 19.5).collect();
    let y: Vec<f64> = x.iter().map(|&x| x.signum() * 2.0 + 1.0 + x / 1000.0).collect();
    let table = Table::new([Column::numbers("x", &x[..]), Column::numbers("y", &y[..])]).unwrap();

    // No family is named: the default search finds the stump, which suits this table best.
    let options = FitOptions::new("y").set("boost.n_estimators", 5).set("mlp.epochs", 1);
    let model = crate::fit(&table, &options.set("gp.max_iter", 1)).unwrap();
    let entry = model.leaderboard().iter().find(|entry| entry.family == "stump").unwrap();
    assert!(entry.weight > 0.5 && model.leaderboard().len() > 3);

    let loaded = Model::from_bytes(&model.to_bytes().unwrap()).unwrap();
    assert_eq!(loaded.fingerprint(), model.fingerprint());
    let mut prediction = [0.0];
    loaded.predict_row(&[0.25.into()], &mut prediction).unwrap();
    assert!((prediction[0] - 3.0).abs() < 0.05, "{prediction:?}");
}
