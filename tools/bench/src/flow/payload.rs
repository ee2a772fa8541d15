//! What records hold. Each payload carries its record's number, so that a consumer can check what arrives.

use fastrand::Rng;

const JSON_BYTES: usize = 100;
const JSON_START: &str = r#"{"order":"#;
/// Added to a record's number, so that every order has as many digits.
const FIRST_ORDER: usize = 1_000_000_000;
const ORDER_DIGITS: usize = FIRST_ORDER.ilog10() as usize + 1;
const STATES: [&str; 5] = ["placed", "paid", "packed", "shipped", "returned"];

/// A kind of payload.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Payload {
    /// An order's event in 100 bytes of JSON.
    Json,
    /// So many bytes that do not compress.
    Random(usize),
}

impl Payload {
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::Json => JSON_BYTES,
            Self::Random(bytes) => bytes,
        }
    }

    pub(crate) fn generate(self, number: usize, random: &mut Rng) -> Vec<u8> {
        match self {
            Self::Json => order(number, random),
            Self::Random(bytes) => {
                let mut payload = vec![0; bytes];
                random.fill(&mut payload);
                // The number is masked, or it would be the one part that compresses.
                let mask = random.u32(..);
                payload[..4].copy_from_slice(&mask.to_le_bytes());
                payload[4..8].copy_from_slice(&(mask ^ number as u32).to_le_bytes());
                payload
            }
        }
    }

    /// The record's number, if the payload is whole.
    pub(crate) fn number_in(self, payload: &[u8]) -> Option<usize> {
        match self {
            _ if payload.len() != self.bytes() => None,
            Self::Json => {
                let digits = payload[JSON_START.len()..][..ORDER_DIGITS].iter();
                let order = digits.fold(0, |order, digit| order * 10 + usize::from(digit & 0xf));
                order.checked_sub(FIRST_ORDER)
            }
            Self::Random(_) => {
                let (mask, rest) = payload.split_first_chunk()?;
                Some((u32::from_le_bytes(*mask) ^ u32::from_le_bytes(*rest.first_chunk()?)) as usize)
            }
        }
    }
}

/// A time that rises, one of a few words, two random numbers, and a random reference that fills the record.
fn order(number: usize, random: &mut Rng) -> Vec<u8> {
    let (order, second) = (FIRST_ORDER + number, number / 50);
    let (hour, minute, second) = (second / 3600 % 24, second / 60 % 60, second % 60);
    let (state, sku, cents) =
        (STATES[random.usize(..STATES.len())], random.u16(100..1000), random.u16(100..20_000));
    let mut json = format!(
        r#"{JSON_START}{order},"at":"03-14T{hour:02}:{minute:02}:{second:02}","state":"{state}","sku":{sku},"cents":{cents},"ref":""#
    );
    json.extend(std::iter::repeat_with(|| random.alphanumeric()).take(JSON_BYTES - 2 - json.len()));
    (json + r#""}"#).into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_gives_its_number_back_unless_it_is_cut() {
        let random = &mut Rng::with_seed(1);
        for kind in [Payload::Json, Payload::Random(100)] {
            for number in (0..100_000_000).step_by(99_991) {
                let payload = kind.generate(number, random);
                assert_eq!((kind.number_in(&payload), kind.number_in(&payload[..99])), (Some(number), None));
            }
        }
        let order: serde_json::Value = serde_json::from_slice(&Payload::Json.generate(7, random)).unwrap();
        assert_eq!(order["order"], FIRST_ORDER + 7);
    }
}
