//! The options of one request.

use std::str::FromStr;

use tabmill::{PredictOptions, ReadOptions};
use tabmill_base::text::{quoted, suggestion};

use crate::error::{HttpError, HttpResult};

/// Each time is a column of the answer.
const MAX_TIMES: usize = 100;

pub struct RequestOptions {
    pub predict: PredictOptions,
    /// Whether the body holds the notes too.
    pub notes: bool,
}

impl RequestOptions {
    pub const NAMES: [&str; 9] = [
        "interval",
        "reasons",
        "threshold",
        "label_set",
        "times",
        "keep",
        "strict",
        "read",
        "notes",
    ];

    pub fn from_query(query: Option<&str>, read: &ReadOptions) -> HttpResult<Self> {
        let mut options = Self { predict: PredictOptions::default(), notes: false };
        options.predict.threads = Some(1);
        options.predict.read = read.clone();
        for (name, value) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
            options.set(&name, &value)?;
        }
        Ok(options)
    }

    pub fn set(&mut self, name: &str, value: &str) -> HttpResult<()> {
        let parameter = Parameter { name, value };
        let predict = &mut self.predict;
        match name {
            "interval" => predict.interval = Some(parameter.parse("a level such as 0.9")?),
            "label_set" => predict.label_set = Some(parameter.parse("a level such as 0.9")?),
            "threshold" => predict.threshold = Some(parameter.parse("a probability such as 0.3")?),
            "reasons" => predict.reasons = Some(parameter.parse("a whole number such as 3")?),
            "times" => {
                for value in value.split(',') {
                    predict.times.push(Parameter { name, value }.parse("numbers such as 30,90")?);
                }
                if predict.times.len() > MAX_TIMES {
                    return Err(parameter.refuse(&format!("at most {MAX_TIMES}")));
                }
            }
            "keep" => predict.keep.push(value.to_owned()),
            "strict" => predict.strict = parameter.flag()?,
            "notes" => self.notes = parameter.flag()?,
            "read" => {
                let (key, value) = (value.split_once('='))
                    .ok_or_else(|| parameter.refuse("a key and value such as date_order=dmy"))?;
                predict.read.set(key, value)?;
            }
            _ => {
                return Err(HttpError::bad_request(format!(
                    "there is no parameter {}. {}",
                    quoted(name),
                    suggestion(name, Self::NAMES)
                )));
            }
        }
        Ok(())
    }
}

struct Parameter<'a> {
    name: &'a str,
    value: &'a str,
}

impl Parameter<'_> {
    fn parse<T: FromStr>(&self, expected: &str) -> HttpResult<T> {
        self.value.trim().parse().map_err(|_| self.refuse(expected))
    }

    fn flag(&self) -> HttpResult<bool> {
        match self.value.to_lowercase().as_str() {
            "" | "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(self.refuse("true or false")),
        }
    }

    fn refuse(&self, expected: &str) -> HttpError {
        HttpError::bad_request(format!("{} is {}. Give {expected}", self.name, quoted(self.value)))
    }
}
