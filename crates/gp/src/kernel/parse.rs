//! A recursive-descent parser for expressions such as `2 * rbf + periodic(period=12,
//! columns=[month])`.

use std::str::FromStr;

use tabmill_base::text::{listed, quoted, suggestion};
use tabmill_base::{Error, Result};

use super::{Kernel, KernelType, Leaf};
use crate::inputs::ColumnRef;

const NAMES: [&str; 6] = ["rbf", "matern", "periodic", "rational_quadratic", "linear", "scale"];
const MAX_DEPTH: usize = 40;
/// A product keeps its leaves as the bits of a word, and a GPU keeps their values in registers.
const MAX_LEAVES: usize = 16;
const MAX_TERMS: usize = 64;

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
        let parsed = parser.sum().and_then(|kernel| match parser.rest.trim() {
"" if kernel.leaves().len() > MAX_LEAVES || kernel.count_terms() > MAX_TERMS => Err(format!(
                "it has too many parts. Use at most {MAX_LEAVES} kernels, in at most {MAX_TERMS} products"
            )),
            "" => Ok(kernel),
            _ => Err(parser.expected("+ or *")),
        });
        parsed.map_err(|reason| {
            Error::parameter(format!("cannot use the kernel {}: {reason}", quoted(text)))
        })
    }
}

impl Parser<'_> {
    fn expected(&self, what: &str) -> String {
        let position = match self.rest.trim() {
            "" => "at its end".to_owned(),
            rest => format!("before {}", quoted(rest)),
        };
        format!("{what} is missing {position}. Write it like rbf + periodic(period=12)")
    }

    fn consume(&mut self, symbol: char) -> bool {
        self.rest.trim_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn word(&mut self) -> Option<String> {
        let rest = self.rest.trim_start();
        let end = rest
            .find(|character: char| !character.is_alphanumeric() && character != '_')
            .unwrap_or(rest.len());
        self.rest = &rest[end..];
        (end > 0).then(|| rest[..end].to_owned())
    }

    fn number(&mut self) -> Option<f64> {
        let rest = self.rest.trim_start();
        let end =
            rest.find(|character| !"0123456789.eE+-".contains(character)).unwrap_or(rest.len());
        // Take the longest prefix that is a number, so that `2+rbf` is read as a sum.
        let mut prefix_lengths = (1..=end.min(64)).rev();
        let (end, number) =
            prefix_lengths.find_map(|end| Some((end, rest[..end].parse().ok()?)))?;
        self.rest = &rest[end..];
        Some(number)
    }

    fn nested<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, String>,
    ) -> Result<T, String> {
        if self.depth == MAX_DEPTH {
            return Err("it is nested too deeply. Use fewer brackets".to_owned());
        }
        self.depth += 1;
        let outcome = read(self);
        self.depth -= 1;
        outcome
    }

    fn sum(&mut self) -> Result<Kernel, String> {
        let mut summands = vec![self.nested(Self::product)?];
        while self.consume('+') {
            summands.push(self.nested(Self::product)?);
        }
        Ok(if summands.len() == 1 { summands.remove(0) } else { Kernel::Sum(summands) })
    }

    fn product(&mut self) -> Result<Kernel, String> {
        let mut factors = Vec::new();
        let mut variance = None;
        loop {
            match self.number() {
                Some(number) => variance = Some(variance.unwrap_or(1.0) * number),
                None => factors.push(self.factor()?),
            }
            if !self.consume('*') {
                break;
            }
        }
        let kernel = match factors.len() {
            0 => return Err("a number stands alone. Multiply it by a kernel, as in 2 * rbf".into()),
            1 => factors.remove(0),
            _ => Kernel::Product(factors),
        };
        let Some(variance) = variance else { return Ok(kernel) };
        let variance = positive("variance", &Argument::Number(variance))?;
        Ok(Kernel::Scale { kernel: Box::new(kernel), variance, is_fixed: false })
    }

    fn factor(&mut self) -> Result<Kernel, String> {
        if self.consume('(') {
            let kernel = self.sum()?;
            return if self.consume(')') { Ok(kernel) } else { Err(self.expected(")")) };
        }
        let name = self.word().ok_or_else(|| self.expected("a kernel"))?;
        let (kind, parameter_names): (_, &[&str]) = match &*name.to_lowercase() {
            "rbf" => (KernelType::Rbf, &["length_scale"]),
            "matern" => (KernelType::Matern52, &["length_scale", "nu"]),
            "periodic" => (KernelType::Periodic, &["length_scale", "period"]),
            "rational_quadratic" | "rationalquadratic" => {
                (KernelType::RationalQuadratic, &["length_scale", "alpha"])
            }
            "linear" => (KernelType::Linear, &[]),
            "scale" => return self.scale(),
            _ => {
                return Err(format!(
                    "no kernel is called {}. {}",
                    quoted(&name),
                    suggestion(&name, NAMES)
                ));
            }
        };
        let parameter_names = [parameter_names, &["columns", "fixed"]].concat();
        let arguments =
            if self.consume('(') { self.arguments(&name, &parameter_names)? } else { Vec::new() };
        leaf(kind, arguments).map(Kernel::Leaf)
    }

    fn scale(&mut self) -> Result<Kernel, String> {
        if !self.consume('(') {
            return Err(self.expected("("));
        }
        let kernel = Box::new(self.sum()?);
        let mut variance = 1.0;
        let mut is_fixed = false;
        self.consume(',');
        for (name, value) in self.arguments("scale", &["variance", "fixed"])? {
            match name {
                "variance" => variance = positive(name, &value)?,
                _ => is_fixed = fixed(&value, &["variance"])?[0],
            }
        }
        Ok(Kernel::Scale { kernel, variance, is_fixed })
    }

    /// Parses positional and named arguments, up to the closing bracket.
    fn arguments(
        &mut self,
        kernel: &str,
        parameter_names: &[&'static str],
    ) -> Result<Vec<(&'static str, Argument)>, String> {
        let mut arguments: Vec<(&str, Argument)> = Vec::new();
        while !self.consume(')') {
            let before = self.rest;
            let name = match self.word().filter(|_| self.consume('=')) {
                Some(name) => {
                    *parameter_names.iter().find(|known| **known == name).ok_or_else(|| {
                        let hint = suggestion(&name, parameter_names.iter().copied());
                        format!("{kernel} has no argument {}. {hint}", quoted(&name))
                    })?
                }
                None => {
                    self.rest = before;
                    let is_positional = |name: &&&str| !["columns", "fixed"].contains(name);
                    let name = parameter_names.get(arguments.len()).filter(is_positional);
                    *name.ok_or_else(|| format!("{kernel} is given too many values, or lacks its ). Put several length scales in [ ]"))?
                }
            };
            if arguments.iter().any(|(given, _)| *given == name) {
                return Err(format!("{kernel} is given {name} twice. Give it once"));
            }
            arguments.push((name, self.argument()?));
            if !self.consume(',') && !self.rest.trim_start().starts_with(')') {
                return Err(self.expected(")"));
            }
        }
        Ok(arguments)
    }

    fn argument(&mut self) -> Result<Argument, String> {
        if self.consume('[') {
            let mut elements = Vec::new();
            while !self.consume(']') {
                elements.push(self.nested(Self::argument)?);
                if !self.consume(',') && !self.rest.trim_start().starts_with(']') {
                    return Err(self.expected("]"));
                }
            }
            return Ok(Argument::List(elements));
        }
        if self.consume('\'') {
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

fn leaf(kind: KernelType, arguments: Vec<(&str, Argument)>) -> Result<Leaf, String> {
    let mut leaf = Leaf {
        kind,
        length_scales: Vec::new(),
        extra: 1.0,
        columns: None,
        has_fixed_length: false,
        has_fixed_extra: false,
    };
    for (name, value) in arguments {
        match name {
            "length_scale" => {
                let length_scales =
                    as_list(name, &value)?.iter().map(|element| positive(name, element));
                leaf.length_scales = length_scales.collect::<Result<_, _>>()?;
            }
            "nu" => {
                leaf.kind = match value {
                    Argument::Number(0.5) => KernelType::Matern12,
                    Argument::Number(1.5) => KernelType::Matern32,
                    Argument::Number(2.5) => KernelType::Matern52,
                    _ => return Err("nu is not known. Give 0.5, 1.5 or 2.5, or use rbf".to_owned()),
                }
            }
            "columns" => {
                let columns = as_list(name, &value)?.iter().map(column);
                leaf.columns = Some(columns.collect::<Result<_, _>>()?);
            }
            "fixed" => {
                let names: Vec<_> =
                    ["length_scale"].into_iter().chain(kind.extra_parameter()).collect();
                let flags = fixed(&value, &names)?;
                leaf.has_fixed_length = flags[0];
                leaf.has_fixed_extra = flags.get(1) == Some(&true);
            }
            _ => leaf.extra = positive(name, &value)?,
        }
    }
    Ok(leaf)
}

fn as_list<'a>(name: &str, value: &'a Argument) -> Result<&'a [Argument], String> {
    match value {
        Argument::List(elements) if elements.is_empty() => {
            Err(format!("{name} is empty. Leave it out"))
        }
        Argument::List(elements) => Ok(elements),
        scalar => Ok(std::slice::from_ref(scalar)),
    }
}

fn positive(name: &str, value: &Argument) -> Result<f64, String> {
    match *value {
        Argument::Number(number @ 1e-300..=1e300) => Ok(number),
        _ => Err(format!("{name} must be a finite number above 0")),
    }
}

fn column(value: &Argument) -> Result<ColumnRef, String> {
    match value {
        Argument::Word(name) => Ok(ColumnRef::Name(name.clone())),
        &Argument::Number(index @ 0.0..) if index.fract() == 0.0 => {
            Ok(ColumnRef::Index(index as usize))
        }
        _ => Err("columns must be names, or positions counted from 0".to_owned()),
    }
}

/// Returns, for each of `names`, whether the argument `fixed=value` fixes it.
fn fixed(value: &Argument, names: &[&str]) -> Result<Vec<bool>, String> {
    let mut flags = vec![false; names.len()];
    let elements = if let Argument::List(elements) = value {
        &elements[..]
    } else {
        std::slice::from_ref(value)
    };
    for element in elements {
        let word =
            if let Argument::Word(word) = element { word.to_lowercase() } else { String::new() };
        match names.iter().position(|name| *name == word) {
            Some(index) => flags[index] = true,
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
        let free: Vec<f64> = kernel.free_parameters().into_iter().map(|(_, value)| value).collect();
        assert_eq!(free, [2.0, 1.0, 2e-7, 3.0, 1.0]);
    }

    #[test]
    fn the_error_for_a_bad_expression_names_the_mistake() {
        let deep = "(".repeat(9999);
        let wide = ["(rbf + rbf)"; 7].join("*");
        for (text, message) in [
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
            assert!(error.contains(message), "{text}: {error}");
        }
    }
}
