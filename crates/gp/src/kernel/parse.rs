//! Expressions such as `2 * rbf + periodic(period=12, columns=[month])`.

use std::str::FromStr;

use tabmill_base::text::{listed, quoted, suggestion};
use tabmill_base::{Error, Result};

use super::{Column, Kernel, Leaf, Shape};

const NAMES: [&str; 6] = ["rbf", "matern", "periodic", "rational_quadratic", "linear", "scale"];
const MOST_DEPTH: usize = 40;
/// A product keeps its leaves as the bits of a word, and a GPU keeps their values in registers.
const MOST_LEAVES: usize = 16;
const MOST_TERMS: usize = 64;

#[derive(Clone)]
enum Argument {
    Number(f64),
    Word(String),
    List(Vec<Argument>),
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl FromStr for Kernel {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parser = Parser { rest: text, depth: 0 };
        let whole = parser.sum().and_then(|kernel| match parser.rest.trim() {
            "" if kernel.leaves().len() > MOST_LEAVES || kernel.terms() > MOST_TERMS => Err(format!(
                "it has too many parts. Use at most {MOST_LEAVES} kernels, in at most {MOST_TERMS} products"
            )),
            "" => Ok(kernel),
            _ => Err(parser.expected("+ or *")),
        });
        whole.map_err(|why| {
            Error::parameter(format!("cannot use the kernel {}: {why}", quoted(text)))
        })
    }
}

impl Parser<'_> {
    fn expected(&self, what: &str) -> String {
        let place = match self.rest.trim() {
            "" => "at its end".to_owned(),
            rest => format!("before {}", quoted(rest)),
        };
        format!("{what} is missing {place}. Write it like rbf + periodic(period=12)")
    }

    fn take(&mut self, sign: char) -> bool {
        self.rest.trim_start().strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn word(&mut self) -> Option<String> {
        let rest = self.rest.trim_start();
        let end = rest.find(|own: char| !own.is_alphanumeric() && own != '_').unwrap_or(rest.len());
        self.rest = &rest[end..];
        (end > 0).then(|| rest[..end].to_owned())
    }

    fn number(&mut self) -> Option<f64> {
        let rest = self.rest.trim_start();
        let end = rest.find(|own| !"0123456789.eE+-".contains(own)).unwrap_or(rest.len());
        // The longest start that is a number, so that `2+rbf` is read as a sum.
        let mut starts = (1..=end.min(64)).rev();
        let (end, number) = starts.find_map(|end| Some((end, rest[..end].parse().ok()?)))?;
        self.rest = &rest[end..];
        Some(number)
    }

    fn deeper<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, String>,
    ) -> Result<T, String> {
        if self.depth == MOST_DEPTH {
            return Err("it is nested too deeply. Use fewer brackets".to_owned());
        }
        self.depth += 1;
        let outcome = read(self);
        self.depth -= 1;
        outcome
    }

    fn sum(&mut self) -> Result<Kernel, String> {
        let mut all = vec![self.deeper(Self::product)?];
        while self.take('+') {
            all.push(self.deeper(Self::product)?);
        }
        Ok(if all.len() == 1 { all.remove(0) } else { Kernel::Sum(all) })
    }

    fn product(&mut self) -> Result<Kernel, String> {
        let mut all = Vec::new();
        let mut variance = None;
        loop {
            match self.number() {
                Some(number) => variance = Some(variance.unwrap_or(1.0) * number),
                None => all.push(self.factor()?),
            }
            if !self.take('*') {
                break;
            }
        }
        let kernel = match all.len() {
            0 => return Err("a number stands alone. Multiply it by a kernel, as in 2 * rbf".into()),
            1 => all.remove(0),
            _ => Kernel::Product(all),
        };
        let Some(variance) = variance else { return Ok(kernel) };
        let variance = positive("variance", &Argument::Number(variance))?;
        Ok(Kernel::Scale { kernel: Box::new(kernel), variance, is_fixed: false })
    }

    fn factor(&mut self) -> Result<Kernel, String> {
        if self.take('(') {
            let kernel = self.sum()?;
            return if self.take(')') { Ok(kernel) } else { Err(self.expected(")")) };
        }
        let name = self.word().ok_or_else(|| self.expected("a kernel"))?;
        let (shape, known): (_, &[&str]) = match &*name.to_lowercase() {
            "rbf" => (Shape::Rbf, &["length_scale"]),
            "matern" => (Shape::Matern52, &["length_scale", "nu"]),
            "periodic" => (Shape::Periodic, &["length_scale", "period"]),
            "rational_quadratic" | "rationalquadratic" => {
                (Shape::RationalQuadratic, &["length_scale", "alpha"])
            }
            "linear" => (Shape::Linear, &[]),
            "scale" => return self.scale(),
            _ => {
                return Err(format!(
                    "no kernel is called {}. {}",
                    quoted(&name),
                    suggestion(&name, NAMES)
                ));
            }
        };
        let known = [known, &["columns", "fixed"]].concat();
        let arguments = if self.take('(') { self.arguments(&name, &known)? } else { Vec::new() };
        leaf(shape, arguments).map(Kernel::Leaf)
    }

    fn scale(&mut self) -> Result<Kernel, String> {
        if !self.take('(') {
            return Err(self.expected("("));
        }
        let kernel = Box::new(self.sum()?);
        let mut variance = 1.0;
        let mut is_fixed = false;
        self.take(',');
        for (name, value) in self.arguments("scale", &["variance", "fixed"])? {
            match name {
                "variance" => variance = positive(name, &value)?,
                _ => is_fixed = fixed(&value, &["variance"])?[0],
            }
        }
        Ok(Kernel::Scale { kernel, variance, is_fixed })
    }

    /// Those up to the closing bracket, by place or by name.
    fn arguments(
        &mut self,
        kernel: &str,
        known: &[&'static str],
    ) -> Result<Vec<(&'static str, Argument)>, String> {
        let mut all: Vec<(&str, Argument)> = Vec::new();
        while !self.take(')') {
            let before = self.rest;
            let name = match self.word().filter(|_| self.take('=')) {
                Some(name) => *known.iter().find(|own| **own == name).ok_or_else(|| {
                    let cure = suggestion(&name, known.iter().copied());
                    format!("{kernel} has no argument {}. {cure}", quoted(&name))
                })?,
                None => {
                    self.rest = before;
                    let is_by_place = |own: &&&str| !["columns", "fixed"].contains(own);
                    let name = known.get(all.len()).filter(is_by_place);
                    *name.ok_or_else(|| format!("{kernel} is given too many values, or lacks its ). Put several length scales in [ ]"))?
                }
            };
            if all.iter().any(|own| own.0 == name) {
                return Err(format!("{kernel} is given {name} twice. Give it once"));
            }
            all.push((name, self.argument()?));
            if !self.take(',') && !self.rest.trim_start().starts_with(')') {
                return Err(self.expected(")"));
            }
        }
        Ok(all)
    }

    fn argument(&mut self) -> Result<Argument, String> {
        if self.take('[') {
            let mut all = Vec::new();
            while !self.take(']') {
                all.push(self.deeper(Self::argument)?);
                if !self.take(',') && !self.rest.trim_start().starts_with(']') {
                    return Err(self.expected("]"));
                }
            }
            return Ok(Argument::List(all));
        }
        if self.take('\'') {
            let (word, rest) = self.rest.split_once('\'').ok_or_else(|| self.expected("'"))?;
            self.rest = rest;
            return Ok(Argument::Word(word.to_owned()));
        }
        let rest = self.rest.trim_start();
        if rest.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(rest).into_iter();
            let word = strings.next().and_then(Result::ok).ok_or_else(|| self.expected("\""))?;
            self.rest = &rest[strings.byte_offset()..];
            return Ok(Argument::Word(word));
        }
        let value = self.number().map(Argument::Number).or_else(|| self.word().map(Argument::Word));
        value.ok_or_else(|| self.expected("a value"))
    }
}

fn leaf(shape: Shape, arguments: Vec<(&str, Argument)>) -> Result<Leaf, String> {
    let mut leaf = Leaf {
        shape,
        length_scales: Vec::new(),
        extra: 1.0,
        columns: None,
        has_fixed_length: false,
        has_fixed_extra: false,
    };
    for (name, value) in arguments {
        match name {
            "length_scale" => {
                let each = items(name, &value)?.iter().map(|own| positive(name, own));
                leaf.length_scales = each.collect::<Result<_, _>>()?;
            }
            "nu" => {
                leaf.shape = match value {
                    Argument::Number(0.5) => Shape::Matern12,
                    Argument::Number(1.5) => Shape::Matern32,
                    Argument::Number(2.5) => Shape::Matern52,
                    _ => return Err("nu is not known. Give 0.5, 1.5 or 2.5, or use rbf".to_owned()),
                }
            }
            "columns" => {
                let columns = items(name, &value)?.iter().map(column);
                leaf.columns = Some(columns.collect::<Result<_, _>>()?);
            }
            "fixed" => {
                let names: Vec<_> = ["length_scale"].into_iter().chain(shape.extra()).collect();
                let flags = fixed(&value, &names)?;
                (leaf.has_fixed_length, leaf.has_fixed_extra) =
                    (flags[0], flags.get(1) == Some(&true));
            }
            _ => leaf.extra = positive(name, &value)?,
        }
    }
    Ok(leaf)
}

fn items<'a>(name: &str, value: &'a Argument) -> Result<&'a [Argument], String> {
    match value {
        Argument::List(all) if all.is_empty() => Err(format!("{name} is empty. Leave it out")),
        Argument::List(all) => Ok(all),
        alone => Ok(std::slice::from_ref(alone)),
    }
}

fn positive(name: &str, value: &Argument) -> Result<f64, String> {
    match *value {
        Argument::Number(number @ 1e-300..=1e300) => Ok(number),
        _ => Err(format!("{name} must be a finite number above 0")),
    }
}

fn column(value: &Argument) -> Result<Column, String> {
    match value {
        Argument::Word(name) => Ok(Column::Name(name.clone())),
        &Argument::Number(place @ 0.0..) if place.fract() == 0.0 => {
            Ok(Column::Place(place as usize))
        }
        _ => Err("columns must be names, or places counted from 0".to_owned()),
    }
}

/// For each of `names`, whether `value` fixes it.
fn fixed(value: &Argument, names: &[&str]) -> Result<Vec<bool>, String> {
    let mut flags = vec![false; names.len()];
    let all = if let Argument::List(all) = value { &all[..] } else { std::slice::from_ref(value) };
    for item in all {
        let word =
            if let Argument::Word(word) = item { word.to_lowercase() } else { String::new() };
        match names.iter().position(|name| *name == word) {
            Some(place) => flags[place] = true,
            None if word == "true" => flags.fill(true),
            None if word == "false" => {}
            None => return Err(format!("fixed must be true, false or some of {}", listed(names))),
        }
    }
    Ok(flags)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_survives_being_written_and_read() {
        let text = "2*RBF([1, 2e-7], columns=[a, \"b \\\"c\\\"\"]) * (linear + matern(nu=.5, fixed=True))
            + scale(periodic(3, 12, columns=1, fixed='period'), 0.1, fixed=true) + rational_quadratic";
        let kernel: Kernel = text.parse().unwrap();
        assert_eq!(kernel.to_string().parse::<Kernel>().unwrap(), kernel);
        let free: Vec<f64> = kernel.free().into_iter().map(|own| own.1).collect();
        assert_eq!(free, [2.0, 1.0, 2e-7, 3.0, 1.0]);
    }

    #[test]
    fn a_bad_expression_is_told_its_fault() {
        let deep = "(".repeat(9999);
        let wide = ["(rbf + rbf)"; 7].join("*");
        for (text, fault) in [
            ("", "a kernel is missing"),
            ("rbf +", "a kernel is missing"),
            ("rbf rbf", "+ or * is missing"),
            ("rbg", "Did you mean"),
            ("rbf(period=2)", "no argument"),
            ("rbf(1, length_scale=2)", "twice"),
            ("rbf(1, 2)", "too many values"),
            ("rbf(0)", "above 0"),
            ("rbf(1e999)", "above 0"),
            ("-2 * rbf", "above 0"),
            ("rbf([])", "empty"),
            ("rbf(1", ") is missing"),
            ("matern(nu=2)", "0.5, 1.5 or 2.5"),
            ("rbf(fixed=period)", "fixed must be"),
            ("rbf(columns=-1)", "columns must be"),
            ("3 + rbf", "stands alone"),
            (&deep, "too deeply"),
            (&wide, "too many parts"),
        ] {
            let error = text.parse::<Kernel>().unwrap_err().to_string();
            assert!(error.contains(fault), "{text}: {error}");
        }
    }
}
