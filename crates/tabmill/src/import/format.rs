//! Recognises a file by its content, and says how to save the right format if it has another.

use std::collections::HashMap;

use serde::de::IgnoredAny;
use tabmill_base::{Error, Result};

use super::source::Source;
use super::{ImportOptions, catboost, json, lightgbm, xgboost};

const SAVE_LIGHTGBM: &str = r#"booster.save_model("model.txt")"#;
const SAVE_XGBOOST: &str = r#"model.save_model("model.json")"#;
const SAVE_CATBOOST: &str = r#"model.save_model("model.json", format="json")"#;

pub fn read(bytes: &[u8], options: &ImportOptions) -> Result<Source> {
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    let other = |what: &str, line: &str| {
        Error::model_file(format!("this is {what}. Load it there, and save it with {line}"))
    };
    match bytes.trim_ascii_start() {
        [b't', b'r', b'e', b'e', b'\r' | b'\n', ..] => lightgbm::read(bytes, options),
        [b'C', b'B', b'M', b'1', ..] => Err(other("CatBoost's binary format", SAVE_CATBOOST)),
        [b'{', b'L', 0, ..] | [b'{', b'i' | b'U', 0..32, ..] | [b'b', b'i', b'n', b'f', ..] => {
            Err(other("a binary format of XGBoost", SAVE_XGBOOST))
        }
        [b'{', ..] => {
            let text = json::standardized(bytes);
            let keys: HashMap<String, IgnoredAny> = json::parse(&text)?;
            let has = |key| keys.contains_key(key);
            if has("learner") {
                xgboost::read(&text, options)
            } else if has("oblivious_trees") || has("features_info") {
                catboost::read(&text)
            } else if has("tree_info") {
                Err(other("a JSON dump from LightGBM", SAVE_LIGHTGBM))
            } else {
                Err(unknown("JSON, but not a model that can be imported"))
            }
        }
        start if is_xgboost_dump(start) => {
            Err(other("a dump from XGBoost, which lacks the objective", SAVE_XGBOOST))
        }
        _ if contains(&bytes[..bytes.len().min(256)], b"tabmill_format") => {
            Err(Error::model_file("this is a tabmill model already. Use it as it is"))
        }
        [0x80, 2..=5, ..] => Err(unknown("a pickle, and opening one would run its code")),
        [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] => Err(unknown("a compressed file")),
        [] => Err(unknown("an empty file")),
        _ => Err(unknown("not a model that can be imported")),
    }
}

fn is_xgboost_dump(bytes: &[u8]) -> bool {
    bytes.starts_with(b"booster[0]")
        || (bytes.starts_with(b"[") && contains(&bytes[..bytes.len().min(64)], b"\"nodeid\""))
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

fn unknown(what: &str) -> Error {
    Error::model_file(format!(
        "this is {what}. Save the model with {SAVE_LIGHTGBM} in LightGBM, where an estimator's \
         booster is model.booster_, with {SAVE_XGBOOST} in XGBoost, or with {SAVE_CATBOOST} in \
         CatBoost"
    ))
}
