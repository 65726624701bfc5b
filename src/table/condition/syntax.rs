//! Parses a condition, and finds the columns that it names.

use arrow_schema::{DataType, FieldRef, Fields};
use sqlparser::ast::{self, BinaryOperator, Expr, InTarget, UnaryOperator, Value};
use sqlparser::dialect::DuckDbDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::spelling::suggestion;

/// Bounds the depth of the syntax tree, which is printed and dropped by recursion.
const MAX_WORDS: usize = 1000;
const SUPPORTED: &str = "use comparisons, and, or, not, in, between, is null and like";

#[derive(Clone)]
pub(crate) enum Condition {
    All(Vec<Self>),
    Any(Vec<Self>),
    Test(Test),
}

#[derive(Clone)]
pub(crate) struct Test {
    pub(super) kind: TestKind,
    pub(super) is_negated: bool,
    /// The subject, and then what it is compared with.
    pub(super) operands: Vec<Operand>,
}

#[derive(Clone)]
pub(super) enum TestKind {
    Compare(Comparison),
    In,
    Between,
    IsNull,
    Like(Pattern),
}

#[derive(Clone, Copy)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Clone)]
pub(super) struct Pattern {
    /// With a backslash as its escape character.
    pub(super) text: String,
    pub(super) ignores_case: bool,
}

#[derive(Clone)]
pub(super) enum Operand {
    /// A top-level column, and then the fields of structs.
    Column(Vec<String>),
    Null,
    Boolean(bool),
    Number(String),
    /// Takes the type of what it is compared with.
    Text(String),
    Date(String),
    Timestamp(String),
}

impl Comparison {
    pub(super) fn negated_if(self, is_negated: bool) -> Self {
        match self {
            _ if !is_negated => self,
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Less => Self::AtLeast,
            Self::AtMost => Self::Greater,
            Self::Greater => Self::AtMost,
            Self::AtLeast => Self::Less,
        }
    }
}

impl Condition {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let invalid = |error: ParserError| {
            let cause = error.to_string().replace("sql parser error: ", "");
            format!("is not SQL ({cause})")
        };
        let tokens = Tokenizer::new(&DuckDbDialect, text).tokenize_with_location();
        let tokens = tokens.map_err(|error| invalid(error.into()))?;
        let is_word = |token: &Token| {
            use Token::*;
            !matches!(
                token,
                Whitespace(_) | Comma | Number(..) | SingleQuotedString(_)
            )
        };
        if tokens.iter().filter(|word| is_word(&word.token)).count() > MAX_WORDS {
            return Err(format!(
                "has over the limit of {MAX_WORDS} names and operators; use in, or keys"
            ));
        }
        let mut parser = Parser::new(&DuckDbDialect).with_tokens_with_locations(tokens);
        let expression = parser.parse_expr().map_err(invalid)?;
        parser.expect_token(&Token::EOF).map_err(invalid)?;
        condition(&expression, false)
    }

    /// The top-level columns that are named, with repeats.
    pub(crate) fn columns(&self) -> Vec<&str> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::columns).collect(),
            Self::Test(test) => (test.operands.iter())
                .filter_map(|operand| match operand {
                    Operand::Column(path) => Some(&*path[0]),
                    _ => None,
                })
                .collect(),
        }
    }

    /// Its tests, each as a condition of its own.
    pub(crate) fn tests(&self) -> Vec<Self> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::tests).collect(),
            Self::Test(_) => vec![self.clone()],
        }
    }

    /// Whether a test may compare times, bytes, or numbers in quotes. Needs no column's type.
    pub(crate) fn may_convert_values(&self) -> bool {
        let is_word = |text: &str| {
            text.len() < 32 && !text.contains(|c: char| c.is_ascii_digit() || c == '\\')
        };
        let may_convert = |operand: &Operand| match operand {
            Operand::Date(_) | Operand::Timestamp(_) => true,
            Operand::Text(text) => !is_word(text),
            _ => false,
        };
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().any(Self::may_convert_values),
            Self::Test(test) => self.columns().len() > 1 || test.operands.iter().any(may_convert),
        }
    }

    /// Spells each name as `columns` does, since SQL ignores case. Fails on an unknown name.
    pub(crate) fn spell_as(&mut self, columns: &Fields) -> Result<(), String> {
        match self {
            Self::All(parts) | Self::Any(parts) => {
                parts.iter_mut().try_for_each(|part| part.spell_as(columns))
            }
            Self::Test(test) => test.operands.iter_mut().try_for_each(|operand| {
                if let Operand::Column(path) = operand {
                    let fields = fields_along(path, columns)?;
                    *path = fields.iter().map(|field| field.name().clone()).collect();
                }
                Ok(())
            }),
        }
    }
}

/// The column and the struct fields that `path` names.
pub(super) fn fields_along(path: &[String], columns: &Fields) -> Result<Vec<FieldRef>, String> {
    let mut found: Vec<FieldRef> = Vec::new();
    for name in path {
        let (siblings, unknown) = match found.last().map(|last| (last.name(), last.data_type())) {
            None => (columns, format!("there is no column {name}")),
            Some((parent, DataType::Struct(fields))) => {
                (fields, format!("{parent} has no field {name}"))
            }
            Some((parent, _)) => return Err(format!("{parent} is no struct, so it has no {name}")),
        };
        let exact = siblings.iter().find(|field| field.name() == name);
        let field = exact
            .or_else(|| (siblings.iter()).find(|field| field.name().eq_ignore_ascii_case(name)))
            .ok_or_else(|| {
                unknown + &suggestion(name, siblings.iter().map(|sibling| sibling.name()))
            })?;
        found.push(field.clone());
    }
    Ok(found)
}

fn condition(expression: &Expr, is_negated: bool) -> Result<Condition, String> {
    let test = |kind, negated: bool, operands: &[&Expr]| {
        Ok(Condition::Test(Test {
            kind,
            is_negated: is_negated != negated,
            operands: operands
                .iter()
                .map(|part| operand(part))
                .collect::<Result<_, _>>()?,
        }))
    };
    match expression {
        Expr::Nested(inner) => condition(inner, is_negated),
        Expr::UnaryOp {
            op: UnaryOperator::Not,
            expr,
        } => condition(expr, !is_negated),
        Expr::BinaryOp {
            op: op @ (BinaryOperator::And | BinaryOperator::Or),
            ..
        } => {
            let parts = chained(expression, op).into_iter().rev();
            let parts = parts.map(|part| condition(part, is_negated));
            Ok(match (*op == BinaryOperator::And) != is_negated {
                true => Condition::All(parts.collect::<Result<_, _>>()?),
                false => Condition::Any(parts.collect::<Result<_, _>>()?),
            })
        }
        Expr::BinaryOp { left, op, right } => {
            let comparison = comparison(op).ok_or_else(|| unsupported(expression))?;
            test(TestKind::Compare(comparison), false, &[left, right])
        }
        Expr::IsNull(subject) => test(TestKind::IsNull, false, &[subject]),
        Expr::IsNotNull(subject) => test(TestKind::IsNull, true, &[subject]),
        Expr::In {
            expr,
            target: InTarget::List(list),
            negated,
            ..
        } => {
            let operands: Vec<_> = [&**expr].into_iter().chain(list).collect();
            test(TestKind::In, *negated, &operands)
        }
        Expr::Between {
            expr,
            negated,
            low,
            high,
        } => test(TestKind::Between, *negated, &[expr, low, high]),
        Expr::Like {
            negated,
            any: false,
            expr,
            pattern,
            escape_char,
        }
        | Expr::ILike {
            negated,
            any: false,
            expr,
            pattern,
            escape_char,
        } => {
            let pattern = Pattern {
                text: escaped_by_backslash(pattern, escape_char.as_deref())?,
                ignores_case: matches!(expression, Expr::ILike { .. }),
            };
            test(TestKind::Like(pattern), *negated, &[expr])
        }
        Expr::IsTrue(subject) => is(subject, true, is_negated),
        Expr::IsNotTrue(subject) => is(subject, true, !is_negated),
        Expr::IsFalse(subject) => is(subject, false, is_negated),
        Expr::IsNotFalse(subject) => is(subject, false, !is_negated),
        _ => Ok(equals(operand(expression)?, !is_negated)),
    }
}

fn equals(subject: Operand, truth: bool) -> Condition {
    Condition::Test(Test {
        kind: TestKind::Compare(Comparison::Equal),
        is_negated: false,
        operands: vec![subject, Operand::Boolean(truth)],
    })
}

/// `is true` or `is false`, which are never null.
fn is(subject: &Expr, truth: bool, is_negated: bool) -> Result<Condition, String> {
    let subject = operand(subject)?;
    let is_null = Condition::Test(Test {
        kind: TestKind::IsNull,
        is_negated: false,
        operands: vec![subject.clone()],
    });
    Ok(match is_negated {
        true => Condition::Any(vec![equals(subject, !truth), is_null]),
        false => equals(subject, truth),
    })
}

/// The parts of `a and b and c`, or of the same with `or`, from the last to the first.
fn chained<'a>(mut expression: &'a Expr, operator: &BinaryOperator) -> Vec<&'a Expr> {
    let mut parts = Vec::new();
    while let Expr::BinaryOp { left, op, right } = expression
        && op == operator
    {
        parts.push(&**right);
        expression = left;
    }
    parts.push(expression);
    parts
}

fn comparison(operator: &BinaryOperator) -> Option<Comparison> {
    Some(match operator {
        BinaryOperator::Eq => Comparison::Equal,
        BinaryOperator::NotEq => Comparison::NotEqual,
        BinaryOperator::Lt => Comparison::Less,
        BinaryOperator::LtEq => Comparison::AtMost,
        BinaryOperator::Gt => Comparison::Greater,
        BinaryOperator::GtEq => Comparison::AtLeast,
        _ => return None,
    })
}

fn operand(expression: &Expr) -> Result<Operand, String> {
    let typed = |data_type: &ast::DataType, text: String| match data_type {
        ast::DataType::Date => Ok(Operand::Date(text)),
        ast::DataType::Timestamp(..) => Ok(Operand::Timestamp(text)),
        _ => Err(unsupported(expression)),
    };
    Ok(match expression {
        Expr::Nested(inner) => operand(inner)?,
        Expr::Identifier(name) => Operand::Column(vec![name.value.clone()]),
        Expr::CompoundIdentifier(names) => {
            Operand::Column(names.iter().map(|name| name.value.clone()).collect())
        }
        Expr::Value(value) => match &value.value {
            Value::Null => Operand::Null,
            Value::Boolean(truth) => Operand::Boolean(*truth),
            Value::Number(digits, _) => Operand::Number(digits.replace('_', "")),
            Value::SingleQuotedString(text) => Operand::Text(text.clone()),
            _ => return Err(unsupported(expression)),
        },
        Expr::UnaryOp { op, expr } => match (op, operand(expr)?) {
            (UnaryOperator::Plus, number @ Operand::Number(_)) => number,
            (UnaryOperator::Minus, Operand::Number(digits)) => Operand::Number(
                (digits.strip_prefix('-')).map_or(format!("-{digits}"), str::to_owned),
            ),
            _ => return Err(unsupported(expression)),
        },
        Expr::TypedString(string) => {
            let text = string.value.clone().into_string().unwrap_or_default();
            typed(&string.data_type, text)?
        }
        Expr::Cast {
            expr, data_type, ..
        } if let Operand::Text(text) = operand(expr)? => typed(data_type, text)?,
        _ => return Err(unsupported(expression)),
    })
}

/// SQL has no escape character unless one is named, and Arrow's kernels always have the backslash.
fn escaped_by_backslash(pattern: &Expr, escape: Option<&Expr>) -> Result<String, String> {
    let text = |expression| match operand(expression)? {
        Operand::Text(text) => Ok(text),
        _ => Err(format!(
            "like takes text in single quotes, not {expression}"
        )),
    };
    let pattern = text(pattern)?;
    let escape = escape.map(text).transpose()?;
    let escape = match escape.as_deref() {
        None | Some("") => None,
        Some(one) => Some(one.parse().map_err(|_| "escape takes one character")?),
    };
    let mut characters = pattern.chars();
    let mut escaped = String::new();
    while let Some(mut character) = characters.next() {
        let is_escaped = Some(character) == escape;
        if is_escaped {
            character = (characters.next()).ok_or("a pattern ends in its escape character")?;
        }
        if character == '\\' || (is_escaped && "%_".contains(character)) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    Ok(escaped)
}

fn unsupported(expression: &Expr) -> String {
    format!("cannot compute {expression}; {SUPPORTED}")
}
