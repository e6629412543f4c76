//! The examples at the end of each command's help. A test runs them.

pub const ALL: &str = "Examples:
  tabmill fit customers.csv --target churn
  tabmill predict customers.tabmill new.csv -o scored.csv";

pub const FIT: &str = "Examples:
  tabmill fit customers.csv --target churn --report customers.html
  tabmill fit customers.csv --target spend --time-limit 5m -o spend.tabmill
  tabmill fit customers.csv --target churn --effort fast --set boost.max_depth=4";

pub const PREDICT: &str = "Examples:
  tabmill predict customers.tabmill new.csv --keep plan -o scored.parquet
  tabmill predict spend.tabmill new.csv --interval 0.9";

pub const FORECAST: &str = "Examples:
  tabmill fit sales.csv --target units --series store --horizon 7
  tabmill forecast sales.tabmill -o next-week.csv";

pub const EVALUATE: &str = "Examples:
  tabmill evaluate customers.tabmill new.csv --metric roc_auc
  tabmill evaluate customers.tabmill new.csv --threshold 0.3 --by plan";

pub const EXPLAIN: &str = "Examples:
  tabmill explain customers.tabmill
  tabmill explain customers.tabmill new.csv -o contributions.csv
  tabmill explain customers.tabmill new.csv --dependence age";

pub const INSPECT: &str = "Examples:
  tabmill inspect customers.tabmill
  tabmill inspect customers.csv --read missing=unknown";

pub const CHECK: &str = "Examples:
  tabmill check customers.csv --target churn
  tabmill check new.csv --model customers.tabmill";

pub const REPORT: &str = "Examples:
  tabmill report customers.tabmill new.csv -o new.html";

pub const DISTILL: &str = "Examples:
  tabmill distill customers.tabmill customers.csv --max-latency 20us";

pub const EXPORT: &str = "Examples:
  tabmill export customers.tabmill -o customers.onnx
  tabmill export customers.tabmill --dialect postgres --table customers";

pub const SERVE: &str = "Examples:
  tabmill serve customers.tabmill
  tabmill serve spend.tabmill --max-rows 1000 --timeout 5";

pub const IMPORT: &str = "Examples:
  tabmill import lightgbm.txt --target churn --classes no,yes -o churn.tabmill";

pub const DEVICES: &str = "Examples:
  tabmill devices";

pub const COMPLETIONS: &str = "Examples:
  tabmill completions bash >> ~/.bashrc
  tabmill completions fish > ~/.config/fish/completions/tabmill.fish";
