//! Describes how a type is encoded, by running its `Deserialize` on a decoder that records each request.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::de::value::{Error, U32Deserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, Error as _, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};

/// Each pass takes another variant of every enum. No wire enum has more variants than this.
const PASS_COUNT: u32 = 16;

const SAMPLE_TEXTS: [&str; 5] = ["1", "1m", "1s", "1km/h", "G1@2024-03-04/2024-03-05"];

/// Returns a text that changes with the order, name or type of any field or variant within `T`.
pub fn describe_wire_type<T: DeserializeOwned>() -> String {
    (0..PASS_COUNT).map(trace_pass::<T>).collect()
}

fn trace_pass<T: DeserializeOwned>(pass: u32) -> String {
    let mut text_choices = BTreeMap::new();
    loop {
        let mut tracer = SchemaTracer { schema: String::new(), pass, text_choices, text_count: 0 };
        let Err(error) = T::deserialize(&mut tracer) else { return tracer.schema };
        // A type that is parsed from a text has rejected the latest one, so the next attempt offers another.
        text_choices = tracer.text_choices;
        let choice = text_choices.entry(tracer.text_count).or_default();
        *choice += 1;
        assert!(*choice < SAMPLE_TEXTS.len(), "cannot trace {}: {error}", std::any::type_name::<T>());
    }
}

struct SchemaTracer {
    schema: String,
    pass: u32,
    /// The index in [`SAMPLE_TEXTS`] for each text, by its 1-based position. The default is 0.
    text_choices: BTreeMap<usize, usize>,
    text_count: usize,
}

impl SchemaTracer {
    fn record_token(&mut self, token: impl std::fmt::Debug) -> &mut Self {
        write!(self.schema, "{token:?} ").unwrap();
        self
    }

    fn trace_elements<'de, V: Visitor<'de>>(&mut self, count: usize, visitor: V) -> Result<V::Value, Error> {
        let value = visitor.visit_seq(Elements { tracer: self, remaining_count: count });
        self.record_token("end");
        value
    }
}

macro_rules! trace_primitives {
    ($($request:ident => $visit:ident($($value:expr)?),)*) => {$(
        fn $request<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.record_token(stringify!($visit));
            visitor.$visit($($value)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut SchemaTracer {
    type Error = Error;

    trace_primitives! {
        deserialize_bool => visit_bool(true),
        deserialize_i8 => visit_i8(1),
        deserialize_i16 => visit_i16(1),
        deserialize_i32 => visit_i32(1),
        deserialize_i64 => visit_i64(1),
        deserialize_i128 => visit_i128(1),
        deserialize_u8 => visit_u8(1),
        deserialize_u16 => visit_u16(1),
        deserialize_u32 => visit_u32(1),
        deserialize_u64 => visit_u64(1),
        deserialize_u128 => visit_u128(1),
        deserialize_f32 => visit_f32(1.0),
        deserialize_f64 => visit_f64(1.0),
        deserialize_char => visit_char('1'),
        deserialize_bytes => visit_borrowed_bytes(&[]),
        deserialize_byte_buf => visit_borrowed_bytes(&[]),
        deserialize_unit => visit_unit(),
    }

    serde::forward_to_deserialize_any!(identifier ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("the codec is not self-describing"))
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.record_token("text").text_count += 1;
        visitor
            .visit_borrowed_str(SAMPLE_TEXTS[self.text_choices.get(&self.text_count).copied().unwrap_or(0)])
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self.record_token("option"))
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.record_token("list").trace_elements(1, visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        self.record_token("tuple").trace_elements(length, visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(Elements { tracer: self.record_token("map"), remaining_count: 1 })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.record_token(fields).trace_elements(fields.len(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &str,
        variants: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        assert!(variants.len() <= PASS_COUNT as usize, "{name} has more than {PASS_COUNT} variants");
        let index = self.pass % variants.len() as u32;
        visitor.visit_enum(Variant { tracer: self.record_token(variants), index })
    }
}

struct Elements<'a> {
    tracer: &'a mut SchemaTracer,
    remaining_count: usize,
}

impl<'de> SeqAccess<'de> for Elements<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some(remaining_count) = self.remaining_count.checked_sub(1) else { return Ok(None) };
        self.remaining_count = remaining_count;
        seed.deserialize(&mut *self.tracer).map(Some)
    }
}

impl<'de> MapAccess<'de> for Elements<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(&mut *self.tracer)
    }
}

struct Variant<'a> {
    tracer: &'a mut SchemaTracer,
    index: u32,
}

impl<'de> EnumAccess<'de> for Variant<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        Ok((seed.deserialize(U32Deserializer::new(self.index))?, self))
    }
}

impl<'de> VariantAccess<'de> for Variant<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.tracer)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        self.tracer.deserialize_tuple(length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.tracer.deserialize_struct("", fields, visitor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_with_different_encodings_have_different_schemas() {
        let mut schemas = vec![
            describe_wire_type::<Vec<(u32, u8)>>(),
            describe_wire_type::<Vec<(u8, u32)>>(),
            describe_wire_type::<(Vec<u32>, u8)>(),
            describe_wire_type::<Vec<(u32, Option<u8>)>>(),
            describe_wire_type::<BTreeMap<u32, Result<u8, i8>>>(),
            describe_wire_type::<BTreeMap<u32, Result<u8, i16>>>(),
        ];
        schemas.sort();
        schemas.dedup();
        assert_eq!(schemas.len(), 6);
    }
}
