//! Kernel expressions and configuration files, each of which is then trained with.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tabmill::internal::FAMILIES;
use tabmill::{FitOptions, Model, Observer, Table, Trainer};

use crate::{file_of, released, unless_refused};

/// A job may rightly ask for hours of work, but it must then stop when it is told to.
struct Impatient(Instant);

impl Observer for Impatient {
    fn interrupted(&self) -> bool {
        self.0.elapsed() > Duration::from_millis(100)
    }
}

fn train(mut options: FitOptions, rows: &Table<'_>) {
    (options.threads, options.device) = (Some(1), Some("cpu".into()));
    // These would name files anywhere.
    (options.checkpoint, options.init_model, options.spill_dir) = (None, None, None);
    let fit = |own: Trainer| own.fit(rows.into(), &[], &Impatient(Instant::now()));
    let Some(model) = unless_refused(Trainer::new(&options).and_then(fit)) else { return };
    let again = model.to_bytes().and_then(|own| Model::from_bytes(&own));
    unless_refused(again.expect("what was trained can be saved and loaded").predict(rows));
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
        let all = Table::read(released("new.csv")).expect("it is stored");
        let some = ["size", "count", "kind", "amount"].map(|own| all.column(own).expect("it has"));
        Table::new(some.map(tabmill::Column::to_owned)).expect("they are of one table")
    });
    let kernel = String::from_utf8_lossy(bytes).into_owned();
    let mut options = FitOptions::new("amount").set("gp.kernel", kernel).set("gp.max_iter", 2);
    options.models = vec!["gp".into()];
    train(options, &ROWS);
}

pub fn config_seeds() -> Vec<Vec<u8>> {
    let mut all: Vec<String> = [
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
    // One for each parameter, so that the fuzzer need only find values.
    for family in FAMILIES {
        let name = family.name;
        for parameter in (family.parameters)() {
            let value = if parameter.default.is_null() { 3.into() } else { parameter.default };
            let own = parameter.name;
            all.push(format!("target='paid'\nmodels=['{name}']\n[{name}]\n{own}={value}"));
        }
    }
    all.into_iter().map(Into::into).collect()
}

pub fn feed_config(bytes: &[u8]) {
    static ROWS: LazyLock<Table<'_>> =
        LazyLock::new(|| Table::read(released("train.csv")).expect("it is stored"));
    if let Some(options) = unless_refused(tabmill_cli::read_config(file_of(bytes).path())) {
        train(options, &ROWS);
    }
}
