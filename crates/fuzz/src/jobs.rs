//! Fuzz targets for kernel expressions and configuration files. What parses is then trained with.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use tabmill::internal::FAMILIES;
use tabmill::{FitOptions, Model, Observer, Table, Trainer};

use crate::{assert_not_internal, released, temporary_file};

/// How often a fit may ask whether it is interrupted before it is.
const MAX_CHECKS: usize = 300;

/// Interrupts a fit after a fixed number of steps. An input may validly ask for hours of work, but
/// the fit must then stop when it is interrupted.
#[derive(Default)]
struct StepLimit(AtomicUsize);

impl Observer for StepLimit {
    fn interrupted(&self) -> bool {
        self.0.fetch_add(1, Ordering::Relaxed) > MAX_CHECKS
    }
}

fn train(mut options: FitOptions, table: &Table<'_>) {
    options.threads = Some(1);
    options.device = Some("cpu".into());
    // The fuzzer must not read or write arbitrary paths.
    options.checkpoint = None;
    options.init_model = None;
    options.spill_dir = None;
    let fit = |trainer: Trainer| trainer.fit(table.into(), &[], &StepLimit::default());
    let Some(model) = assert_not_internal(Trainer::new(&options).and_then(fit)) else { return };
    let reloaded = model.to_bytes().and_then(|bytes| Model::from_bytes(&bytes));
    assert_not_internal(reloaded.expect("what was trained can be saved and loaded").predict(table));
}

pub fn kernel_seeds() -> Vec<Vec<u8>> {
    [
        "2*RBF([1, 2e-7], columns=[size, \"count\"]) * (linear + matern(nu=.5, fixed=True))",
        "scale(periodic(3, 12, columns=1, fixed='period'), 0.1, fixed=true)",
        "rational_quadratic(length_scale=1e9, alpha=2) + 1e-9 * matern(4, 1.5, columns=[kind])",
    ]
    .map(Vec::from)
    .into()
}

pub fn feed_kernel(bytes: &[u8]) {
    static ROWS: LazyLock<Table<'_>> = LazyLock::new(|| {
        let table = Table::read(released("new.csv")).expect("it is stored");
        let columns =
            ["size", "count", "kind", "amount"].map(|name| table.column(name).expect("it has"));
        Table::new(columns.map(tabmill::Column::to_owned)).expect("they are of one table")
    });
    let kernel = String::from_utf8_lossy(bytes).into_owned();
    let mut options = FitOptions::new("amount").set("gp.kernel", kernel).set("gp.max_iter", 2);
    options.models = vec!["gp".into()];
    train(options, &ROWS);
}

pub fn config_seeds() -> Vec<Vec<u8>> {
    let mut seeds: Vec<String> = [
        "target='paid'\neffort='fast'\ncv=2\nmetric='f1'\npositive='no'\ntime_limit='5m'\nmax_models=1\nseed=7",
        "target='grade'\nmodels=['boost']\ncost={low=2.5}\nclass_weight={top=3}\ngroup='shop'\nweight='years'",
        "target='amount'\nquantiles=[0.1,0.9]\nmonotone={size='up'}\norder_by='day'\nmemory='2GB'",
        "target='claims'\nloss='tweedie'\ntweedie_power=1.5\nexposure='years'\ndrop=['remark']\ntransparent=true",
        "target=['amount','claims']\nloss='huber'\nhuber_delta=1.0\nroles={count='categorical'}\nexportable=true",
        "target='amount'\nevent='ended'\nloss='aft'\nbaseline=['size']\ncategories={kind=['a','b','c']}",
        "target='claims'\nquery='shop'\nmetric='ndcg@5'\nmetadata={size={unit=1}}\nread={decimal='.'}",
    ]
    .map(Into::into)
    .into();
    // One seed for each parameter, so that the fuzzer only has to mutate values.
    for family in FAMILIES {
        let name = family.name();
        for parameter in family.parameters() {
            let value = if parameter.default.is_null() { 3.into() } else { parameter.default };
            let key = parameter.name;
            seeds.push(format!("target='paid'\nmodels=['{name}']\n[{name}]\n{key}={value}"));
        }
    }
    seeds.into_iter().map(Into::into).collect()
}

pub fn feed_config(bytes: &[u8]) {
    static ROWS: LazyLock<Table<'_>> =
        LazyLock::new(|| Table::read(released("train.csv")).expect("it is stored"));
    if let Some(options) =
        assert_not_internal(tabmill_cli::read_config(temporary_file(bytes).path()))
    {
        train(options, &ROWS);
    }
}
