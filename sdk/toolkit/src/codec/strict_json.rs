//! Writes JSON, but refuses the two things that serde_json writes and cannot read back: a float that is not
//! finite, which becomes `null`, and nesting beyond its parser's limit.

use std::io;

use serde::Serialize;
use serde::ser::{self, Error as _};
use serde_json::ser::Formatter;
use serde_json::{Error, Result};

use crate::limits::DEPTH;

pub(super) fn to_vec<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    let (mut json, mut seen) = (Vec::with_capacity(128), Seen::default());
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut json, &mut seen))?;
    if seen.null {
        value.serialize(Finite)?;
    }
    Ok(json)
}

/// Compact JSON, and what has been met in it so far.
#[derive(Default)]
struct Seen {
    depth: usize,
    null: bool,
}

impl Seen {
    fn open<W: io::Write + ?Sized>(&mut self, json: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.depth += 1;
        if self.depth > DEPTH {
            return Err(io::Error::other(format!("it is nested more than {DEPTH} deep")));
        }
        json.write_all(bracket)
    }

    fn close<W: io::Write + ?Sized>(&mut self, json: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.depth -= 1;
        json.write_all(bracket)
    }
}

impl Formatter for &mut Seen {
    fn write_null<W: io::Write + ?Sized>(&mut self, json: &mut W) -> io::Result<()> {
        self.null = true;
        json.write_all(b"null")
    }

    fn write_byte_array<W: io::Write + ?Sized>(&mut self, json: &mut W, bytes: &[u8]) -> io::Result<()> {
        self.open(json, b"")?;
        serde_json::ser::CompactFormatter.write_byte_array(json, bytes)?;
        self.close(json, b"")
    }

    fn begin_array<W: io::Write + ?Sized>(&mut self, json: &mut W) -> io::Result<()> {
        self.open(json, b"[")
    }

    fn end_array<W: io::Write + ?Sized>(&mut self, json: &mut W) -> io::Result<()> {
        self.close(json, b"]")
    }

    fn begin_object<W: io::Write + ?Sized>(&mut self, json: &mut W) -> io::Result<()> {
        self.open(json, b"{")
    }

    fn end_object<W: io::Write + ?Sized>(&mut self, json: &mut W) -> io::Result<()> {
        self.close(json, b"}")
    }
}

/// Walks a value, and fails at a float that is not finite. A [`Formatter`] cannot tell that from `None`.
struct Finite;

/// Methods for what holds no float, for what holds one value, and for what begins several.
macro_rules! methods {
    (pass $($method:ident($($other:ty),*))*) => {$(
        fn $method(self, $(_: $other),*) -> Result<()> {
            Ok(())
        }
    )*};
    (enter $($method:ident($($other:ty),*))*) => {$(
        fn $method<T: Serialize + ?Sized>(self, $(_: $other,)* value: &T) -> Result<()> {
            value.serialize(self)
        }
    )*};
    (begin $($method:ident($($other:ty),*) -> $parts:ident)*) => {$(
        type $parts = Self;

        fn $method(self, $(_: $other),*) -> Result<Self> {
            Ok(self)
        }
    )*};
}

impl ser::Serializer for Finite {
    type Ok = ();
    type Error = Error;

    fn serialize_f64(self, float: f64) -> Result<()> {
        if float.is_finite() { Ok(()) } else { Err(Error::custom("JSON cannot hold NaN or an infinity")) }
    }

    fn serialize_f32(self, float: f32) -> Result<()> {
        self.serialize_f64(float.into())
    }

    methods! { pass
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_none() serialize_unit() serialize_unit_struct(&str) serialize_unit_variant(&str, u32, &str)
    }

    methods! { enter
        serialize_some() serialize_newtype_struct(&str) serialize_newtype_variant(&str, u32, &str)
    }

    methods! { begin
        serialize_seq(Option<usize>) -> SerializeSeq
        serialize_tuple(usize) -> SerializeTuple
        serialize_tuple_struct(&str, usize) -> SerializeTupleStruct
        serialize_tuple_variant(&str, u32, &str, usize) -> SerializeTupleVariant
        serialize_map(Option<usize>) -> SerializeMap
        serialize_struct(&str, usize) -> SerializeStruct
        serialize_struct_variant(&str, u32, &str, usize) -> SerializeStructVariant
    }
}

macro_rules! parts {
    ($($parts:ident: $($method:ident($($name:ty)?))+;)*) => {$(
        impl ser::$parts for Finite {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Result<()> {
                value.serialize(Self)
            })+

            methods!(pass end());
        }
    )*};
}

parts! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key() serialize_value();
    SerializeStruct: serialize_field(&str);
    SerializeStructVariant: serialize_field(&str);
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::{Value, json};

    use super::*;

    #[derive(Serialize)]
    enum Shape {
        Wrapped(Option<f32>),
        Pair(u128, Vec<f32>),
        Named { sides: BTreeMap<&'static str, (f32,)> },
    }

    #[test]
    fn a_float_that_is_not_finite_is_refused_wherever_it_is() {
        for float in [1.5, f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            let named = Shape::Named { sides: [("a", (float,))].into() };
            for shape in [Shape::Wrapped(Some(float)), Shape::Pair(u128::MAX, vec![0.0, float]), named] {
                let value = (None::<f32>, shape);
                let expected = float.is_finite().then(|| serde_json::to_vec(&value).unwrap());
                assert_eq!(to_vec(&value).ok(), expected);
            }
        }
    }

    #[test]
    fn exactly_the_nesting_that_can_be_read_is_written() {
        let mut value = json!(1);
        for depth in 1..DEPTH + 3 {
            value = if depth % 2 == 0 { json!([[], value]) } else { json!({ "a": value }) };
            let readable = serde_json::from_str::<Value>(&value.to_string()).is_ok();
            assert_eq!((to_vec(&value).is_ok(), readable), (depth <= DEPTH, depth <= DEPTH), "{depth}");
        }
    }
}
