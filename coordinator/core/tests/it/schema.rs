//! The stored types change only on purpose: every field and variant is listed in a fixture.
//!
//! If this fails, see `rsc_core::stored`. The list is made by deserializing from a [`Tracer`], which invents values
//! and notes what each type asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use rsc_core::stored::released;
use rsc_core::{Command, FORMAT, State};
use serde::de::value::Error;
use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};

fn path(format: u32) -> String {
    format!("{}/tests/fixtures/format-{format}.schema", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn the_frozen_types_of_formats_1_and_2_have_not_changed() {
    let schema = Tracer::trace::<(released::Command, released::State, released::Categories)>().schema();
    assert_eq!(schema, fs::read_to_string(path(2)).unwrap());
}

#[test]
fn the_live_types_are_as_listed_and_have_all_that_any_format_has() {
    let schema = Tracer::trace::<(Command, State)>().schema();
    let lines = BTreeSet::from_iter(schema.lines());
    // A slice is stored where format 2 has a shard's index. MessagePack writes the same bytes for either width.
    let is_kept = |line: &str| lines.contains(line) || lines.contains(line.replace("u32", "u64").as_str());
    for format in 2..=FORMAT {
        let listed = fs::read_to_string(path(format)).unwrap_or_default();
        let gone = Vec::from_iter(listed.lines().filter(|line| !is_kept(line)));
        assert_eq!(gone, [""; 0], "format {format} stores these, and they were renamed, retyped or removed");
    }
    if std::env::var_os("RSC_WRITE_FIXTURE").is_some() {
        fs::write(path(FORMAT), &schema).unwrap();
    }
    let listed = fs::read_to_string(path(FORMAT)).unwrap();
    let new = &lines - &listed.lines().collect();
    assert!(new.is_empty(), "these are new in format {FORMAT}; see `rsc_core::stored`: {new:#?}");
}

#[test]
fn no_struct_or_enum_of_the_protocol_is_stored_through_its_own_derive() {
    assert_eq!(Tracer::trace::<(Command, State)>().of_protocol, BTreeSet::new());
    assert_eq!(
        Tracer::trace::<rsc_protocol::http::UpdateGroup>().of_protocol,
        ["GroupOrder", "UpdateGroup"].into()
    );
}

struct Tracer {
    /// Chooses the variants.
    rng: fastrand::Rng,
    /// The type of the field that is being traced, so far.
    shape: String,
    /// By type or variant, and position in it. None for a variant that was not chosen yet.
    lines: BTreeMap<(String, usize), Option<String>>,
    of_protocol: BTreeSet<&'static str>,
}

impl Tracer {
    fn trace<T: DeserializeOwned>() -> Self {
        let rng = fastrand::Rng::with_seed(0);
        let mut tracer =
            Self { rng, shape: String::new(), lines: BTreeMap::new(), of_protocol: BTreeSet::new() };
        while tracer.lines.is_empty() || tracer.lines.values().any(Option::is_none) {
            T::deserialize(&mut tracer).unwrap();
        }
        tracer
    }

    fn schema(self) -> String {
        self.lines.into_values().flatten().map(|line| line + "\n").collect()
    }

    /// Notes a struct or an enum. Its visitor is defined where its derive is.
    fn name<V>(&mut self, name: &'static str) {
        self.shape += name;
        if std::any::type_name::<V>().starts_with("rsc_protocol") {
            self.of_protocol.insert(name);
        }
    }

    /// Traces one field or variant as a line of its own.
    fn line<T>(&mut self, owner: &str, at: usize, name: &str, trace: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::take(&mut self.shape);
        let value = trace(self);
        let line = format!("{owner}.{name} {}", std::mem::replace(&mut self.shape, outer));
        self.lines.insert((owner.into(), at), Some(line.trim_end().into()));
        value
    }

    /// Traces `len` unnamed parts between brackets.
    fn parts<T>(&mut self, brackets: [&str; 2], len: usize, visit: impl FnOnce(Parts) -> T) -> T {
        self.shape += brackets[0];
        let value = visit(Parts { tracer: self, owner: "", fields: &[], left: 0..len });
        self.shape += brackets[1];
        value
    }
}

type Names = &'static [&'static str];

macro_rules! scalars {
    ($($method:ident $shape:literal $visit:ident $value:literal,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.shape += $shape;
            visitor.$visit($value)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Tracer {
    type Error = Error;

    scalars! {
        deserialize_bool "bool" visit_bool true,
        deserialize_u16 "u16" visit_u16 1,
        deserialize_u32 "u32" visit_u32 1,
        deserialize_u64 "u64" visit_u64 1,
        deserialize_i64 "i64" visit_i64 1,
        deserialize_string "string" visit_str "a",
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 u8 f32 f64 char str bytes byte_buf unit unit_struct identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        panic!("add {} to the scalars of the tracer", std::any::type_name::<V::Value>())
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.shape += "?";
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.parts(["[", "]"], 1, |parts| visitor.visit_seq(parts))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.parts(["{", "}"], 2, |parts| visitor.visit_map(parts))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        self.parts(["(", ")"], len, |parts| visitor.visit_seq(parts))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        owner: &'static str,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.name::<V>(owner);
        visitor.visit_seq(Parts { tracer: self, owner, fields, left: 0..fields.len() })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.name::<V>(name);
        (0..variants.len()).for_each(|at| _ = self.lines.entry((name.into(), at)).or_default());
        let at = self.rng.usize(..variants.len());
        let path = format!("{name}.{}", variants[at]);
        self.line(name, at, variants[at], |tracer| visitor.visit_enum(Variant { tracer, at, path }))
    }
}

/// The elements of a sequence, a map or a tuple, or the `fields` of `owner`.
struct Parts<'a> {
    tracer: &'a mut Tracer,
    owner: &'a str,
    fields: Names,
    left: std::ops::Range<usize>,
}

impl<'de> de::SeqAccess<'de> for Parts<'_> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        let Some(at) = self.left.next() else { return Ok(None) };
        if let Some(field) = self.fields.get(at) {
            return self.tracer.line(self.owner, at, field, |tracer| seed.deserialize(tracer)).map(Some);
        }
        self.tracer.shape += if at > 0 { ", " } else { "" };
        seed.deserialize(&mut *self.tracer).map(Some)
    }
}

impl<'de> de::MapAccess<'de> for Parts<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        self.next_key_seed(seed).map(Option::unwrap)
    }
}

struct Variant<'a> {
    tracer: &'a mut Tracer,
    at: usize,
    path: String,
}

impl<'de> de::EnumAccess<'de> for Variant<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Result<(V::Value, Self), Error> {
        Ok((seed.deserialize(IntoDeserializer::<Error>::into_deserializer(self.at))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Error> {
        seed.deserialize(self.tracer)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        de::Deserializer::deserialize_tuple(self.tracer, len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(Parts { tracer: self.tracer, owner: &self.path, fields, left: 0..fields.len() })
    }
}
