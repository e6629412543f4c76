//! The public Rust interface, used as a program would.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tabmill::{Column, ErrorKind, FitOptions, Label, Model, Observer, Table, Task, Trainer, Value};

fn penguins() -> Table<'static> {
    Table::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/penguins.csv")).unwrap()
}

fn quick_options(target: &str) -> FitOptions {
    let mut options = FitOptions::new(target);
    options.models = vec!["boost".to_owned()];
    options.set("boost.n_estimators", 4).set("boost.learning_rate", 0.5)
}

fn small_table() -> Table<'static> {
    let x = Column::numbers("x", (0..40).collect::<Vec<i32>>());
    let colour =
        Column::values("colour", [Some("red"), None, Some("blue"), Some("red")].repeat(10));
    Table::new([x, colour, Column::values("y", (0..40).map(|row| row % 4 == 2))]).unwrap()
}

#[test]
fn a_saved_model_predicts_and_scores_a_table() {
    let table = penguins();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.tabmill");
    tabmill::fit(&table, &quick_options("species")).unwrap().save(&path).unwrap();
    let model = Model::load(&path).unwrap();
    assert_eq!((model.task(), model.classes().len(), model.rows()), (Task::Multiclass, 3, 344));
    assert!(model.evaluate(&table).unwrap().scores.get("accuracy").unwrap() > 0.95);

    let predictions = model.predict(&table).unwrap();
    assert_eq!(
        (predictions.label(0), predictions.label(344)),
        (Some(&Label::Text("Adelie".into())), None)
    );
    let written = predictions.into_table().unwrap();
    let names: Vec<_> = written.columns().iter().map(Column::name).collect();
    assert_eq!(names, ["prediction", "p_Adelie", "p_Chinstrap", "p_Gentoo"]);
}

#[test]
fn one_row_gets_the_bits_of_the_batch() {
    let table = small_table();
    let model = tabmill::fit(&table, &quick_options("y")).unwrap();
    let batch = model.predict(&table).unwrap();
    let mut single = [0.0; 2];
    for (row, expected) in batch.responses().chunks(2).enumerate() {
        let cells: Vec<Value<'_>> =
            table.columns()[..2].iter().filter_map(|column| column.get(row)).collect();
        assert_eq!((model.predict_row(&cells, &mut single).unwrap(), &single[..]), (0, expected));
    }
    assert_eq!(model.predict_row(&[1.into(), "green".into()], &mut single).unwrap(), 1);
    assert_eq!(model.predict_row(&[1.into()], &mut single).unwrap_err().kind(), ErrorKind::Data);
}

#[test]
fn one_row_of_a_model_of_text_has_its_exposure() {
    let words = ["late", "broken", "fine", "again", "parcel", "never", "kind"];
    let remarks: Vec<String> = (0..200)
        .map(|row| format!("{} {} {} {row}", words[row % 7], words[row % 5], words[row % 3]))
        .collect();
    let table = Table::new([
        Column::values("remark", remarks.iter().map(String::as_str)),
        Column::numbers("years", vec![2.0; 200]),
        Column::numbers("y", (0..200).map(|row| row % 7).collect::<Vec<i32>>()),
    ])
    .unwrap();
    let mut options = quick_options("y");
    options.loss = Some("poisson".into());
    options.exposure = Some("years".into());
    options.roles.insert("remark".into(), tabmill::Role::Text);
    let model = tabmill::fit(&table, &options).unwrap();
    let mut single = [0.0];
    model.predict_row(&[remarks[3].as_str().into(), 2.0.into()], &mut single).unwrap();
    assert_eq!(single[0], model.predict(&table).unwrap().responses()[3]);
}

#[test]
fn every_byte_of_the_file_is_checked() {
    let mut bytes = tabmill::fit(&small_table(), &quick_options("y")).unwrap().to_bytes().unwrap();
    for position in 0..bytes.len() {
        bytes[position] ^= 1 << (position % 8);
        for damaged in [&bytes[..], &bytes[..position]] {
            let error = Model::from_bytes(damaged).unwrap_err();
            assert!(error.kind() == ErrorKind::ModelFile && error.to_string().contains("damaged"));
        }
        bytes[position] ^= 1 << (position % 8);
    }
    assert!(Model::from_bytes(&bytes).is_ok());
}

#[test]
fn an_interruption_at_any_step_is_an_error_and_not_a_partial_model() {
    struct InterruptAfter(AtomicUsize);
    impl Observer for InterruptAfter {
        fn interrupted(&self) -> bool {
            self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err()
        }
    }
    // With more threads, the number of checks that the calling thread makes would vary.
    let mut options = quick_options("y");
    options.threads = Some(1);
    let table = small_table();
    let trainer = Trainer::new(&options).unwrap();
    let fit = |checks| trainer.fit((&table).into(), &[], &InterruptAfter(AtomicUsize::new(checks)));
    let is_interrupted =
        |&checks: &usize| fit(checks).is_err_and(|error| error.kind() == ErrorKind::Interrupted);
    let needed = (0..).take_while(is_interrupted).count();
    assert!(needed > 20);
    assert_eq!(fit(needed).unwrap().fingerprint(), fit(usize::MAX).unwrap().fingerprint());
}

#[test]
fn a_gaussian_process_gives_variances_and_intervals() {
    let table =
        Table::new([Column::numbers("x", vec![0.0, 50.0]), Column::numbers("y", vec![3.0, -3.0])])
            .unwrap();
    let mut options = FitOptions::new("y")
        .set("gp.kernel", "2 * rbf(1)")
        .set("gp.noise", 1)
        .set("gp.optimize", false);
    options.models = vec!["gp".to_owned()];
    options.task = Some(Task::Regression);
    let model = tabmill::fit(&table, &options).unwrap();
    let mut predict_options = tabmill::PredictOptions::default();
    let latent = model
        .latent((&table).into(), tabmill::Spread::Variances, &predict_options, &tabmill::Silent)
        .unwrap();
    // The points are too far apart to interact. Each has a prior variance of 2 and a noise of 1.
    assert!((latent.means[0] - 2.0).abs() < 1e-12 && (latent.spread[1] - 2.0 / 3.0).abs() < 1e-12);
    predict_options.interval = Some(0.95);
    let predictions =
        model.predict_with((&table).into(), &predict_options, &tabmill::Silent).unwrap();
    assert!(
        (predictions.intervals()[1] - 2.0 - 1.959_963_984_54 * (5.0f64 / 3.0).sqrt()).abs() < 1e-9
    );
}
