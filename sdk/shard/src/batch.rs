//! A packed batch: the records of one append, compressed into one value.
//!
//! | Bytes | Holds |
//! |---|---|
//! | 4 | The CRC-32 of all that follows |
//! | 1 | The batch's format, 1 |
//! | 1 | The compression: 0 for none, 1 for Zstandard |
//! | 2 | The number of records |
//! | 4 | The length of the body, uncompressed |
//! | rest | The body |
//!
//! Numbers in the header are little-endian, and those in the body are LEB128. For each record the body has the key's
//! length plus one (0 for no key) and the key; the number of fields, or 0 if they have the last record's names; those
//! names, if given; and the values. A name or a value is its length and its bytes.
//!
//! Decoding trusts nothing: it checks the checksum and every size before it allocates. Keys and values are copied
//! out, so a record that the application keeps does not keep its batch in memory. Only small ones share an allocation
//! with their neighbours.

use std::cell::RefCell;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use rsc_protocol::limits::{PACKED_BYTES, PACKED_FIELDS, PACKED_RECORDS, RECORD_FIELDS, SHARED_VALUE_BYTES};
use rsc_protocol::{EncodedRecord, KEY_FIELD, PAYLOAD_FIELD, Record, Routable, varint};
use zstd::bulk::{Compressor, Decompressor};

use crate::limits::SHARED_KEY_BYTES;

const FORMAT: u8 = 1;
const UNCOMPRESSED: u8 = 0;
const ZSTANDARD: u8 = 1;
const LEVEL: i32 = 1;
const HEADER_BYTES: usize = 12;
/// No length in a batch takes more than 4 bytes. A field has two, and so has a record.
const BODY_BYTES: usize = PACKED_BYTES + 8 * (PACKED_FIELDS + PACKED_RECORDS);
/// Below this, compression gains less than it costs to start.
const LEAST_COMPRESSED_BYTES: usize = 256;
/// A body of eight times this that is not text is compressed only if a sample of this size shrinks by an eighth.
const SAMPLE_BYTES: usize = 4 << 10;

/// Why a value is not a batch that this release can read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BatchError {
    #[error("it is cut short")]
    Cut,
    #[error("its checksum is wrong")]
    Checksum,
    #[error("it has the format {0}, of a newer release; upgrade this program")]
    Newer(u8),
    #[error("it is larger than a batch may be")]
    TooLarge,
    #[error("its contents do not match its header")]
    Malformed,
}

/// Zstandard's contexts take long to set up, so each thread keeps them, and a buffer.
#[derive(Default)]
struct Workspace {
    buffer: Vec<u8>,
    compressor: Option<Compressor<'static>>,
    decompressor: Decompressor<'static>,
}

thread_local! {
    static WORKSPACE: RefCell<Workspace> = RefCell::default();
}

/// What `add_batch.lua` stores for records, unless they exceed a batch's limits or are fewer than two. A lone
/// record would cost more than a plain entry.
pub fn pack(records: &[EncodedRecord]) -> Option<Vec<u8>> {
    (records.len() > 1).then(|| encode(records)).flatten()
}

/// Packs records, unless there are none or they exceed a batch's limits.
pub(crate) fn encode(records: &[EncodedRecord]) -> Option<Vec<u8>> {
    encode_as(records, true)
}

/// [`encode`] for a batch that is not stored, and must be quick.
pub(crate) fn encode_uncompressed(records: &[EncodedRecord]) -> Option<Vec<u8>> {
    encode_as(records, false)
}

fn encode_as(records: &[EncodedRecord], compressed: bool) -> Option<Vec<u8>> {
    let (bytes, fields) =
        records.iter().fold((0, 0), |(bytes, fields), it| (bytes + it.size(), fields + it.width()));
    if !(1..=PACKED_RECORDS).contains(&records.len()) || bytes > PACKED_BYTES || fields > PACKED_FIELDS {
        return None;
    }
    WORKSPACE.with_borrow_mut(|Workspace { buffer, compressor, .. }| {
        let mut batch = Vec::with_capacity(HEADER_BYTES + bytes + 4 * (fields + records.len()));
        batch.resize(HEADER_BYTES, 0);
        write_body(records, &mut batch);
        let length = batch.len() - HEADER_BYTES;
        let compression = if compressed && compress(compressor, &batch[HEADER_BYTES..], buffer).is_some() {
            batch.truncate(HEADER_BYTES);
            batch.extend_from_slice(buffer);
            ZSTANDARD
        } else {
            UNCOMPRESSED
        };
        let mut header = &mut batch[4..];
        header.put_slice(&[FORMAT, compression]);
        header.put_u16_le(records.len() as u16);
        header.put_u32_le(length as u32);
        let checksum = crc32fast::hash(&batch[4..]);
        batch[..4].copy_from_slice(&checksum.to_le_bytes());
        Some(batch)
    })
}

/// Compresses `body` into `buffer`, if that makes it smaller.
fn compress(compressor: &mut Option<Compressor<'static>>, body: &[u8], buffer: &mut Vec<u8>) -> Option<()> {
    if body.len() < LEAST_COMPRESSED_BYTES {
        return None;
    }
    let compressor = match compressor {
        Some(compressor) => compressor,
        None => compressor.insert(Compressor::new(LEVEL).ok()?),
    };
    buffer.clear();
    buffer.reserve_exact(body.len());
    let mut shrinks_below =
        |bytes: &[u8], limit| compressor.compress_to_buffer(bytes, buffer).is_ok_and(|length| length < limit);
    // Finding out that encrypted or compressed records gain nothing would be a fifth of a producer's work.
    let sample = (body.len() >= 8 * SAMPLE_BYTES).then(|| &body[body.len() / 2..][..SAMPLE_BYTES]);
    let is_text = |sample: &[u8]| sample.iter().filter(|byte| !byte.is_ascii()).count() < SAMPLE_BYTES / 4;
    let may_pay = sample.is_none_or(|sample| is_text(sample) || shrinks_below(sample, SAMPLE_BYTES / 8 * 7));
    (may_pay && shrinks_below(body, body.len())).then_some(())
}

fn write_body(records: &[EncodedRecord], body: &mut Vec<u8>) {
    let mut previous: &[u8] = &[];
    for [key, names, values] in records.iter().map(EncodedRecord::parts) {
        body.extend_from_slice(key);
        if names == previous {
            body.push(0);
        } else {
            body.extend_from_slice(names);
        }
        body.extend_from_slice(values);
        previous = names;
    }
}

/// Gives `each` the records of a batch that must have `count`, from the one at index `skip` on. After an error, the
/// caller must discard those that it was given.
pub(crate) fn decode(
    batch: &[u8],
    count: usize,
    skip: usize,
    each: impl FnMut(Record),
) -> Result<(), BatchError> {
    let (mut header, stored) = batch.split_at_checked(HEADER_BYTES).ok_or(BatchError::Cut)?;
    if header.get_u32_le() != crc32fast::hash(&batch[4..]) {
        return Err(BatchError::Checksum);
    }
    let (format, compression) = (header.get_u8(), header.get_u8());
    let (records, length) = (usize::from(header.get_u16_le()), header.get_u32_le() as usize);
    if format > FORMAT {
        return Err(BatchError::Newer(format));
    } else if records > PACKED_RECORDS || length > BODY_BYTES {
        return Err(BatchError::TooLarge);
    } else if format != FORMAT || records != count {
        return Err(BatchError::Malformed);
    }
    WORKSPACE.with_borrow_mut(|Workspace { buffer: body, decompressor, .. }| {
        let body = match compression {
            UNCOMPRESSED => stored,
            ZSTANDARD => {
                // Decompression stops at the buffer's capacity, whatever the frame claims.
                body.clear();
                body.reserve_exact(length);
                decompressor.decompress_to_buffer(stored, body).map_err(|_| BatchError::Malformed)?;
                body
            }
            _ => return Err(BatchError::Malformed),
        };
        if body.len() != length {
            return Err(BatchError::Malformed);
        }
        read_body(body, count, skip, each)
    })
}

fn read_body(
    mut body: &[u8],
    count: usize,
    skip: usize,
    mut each: impl FnMut(Record),
) -> Result<(), BatchError> {
    let rest = &mut body;
    let (mut names, mut name_bytes, mut bytes, mut fields) = (Vec::new(), 0, 0, 0);
    let (mut keys, mut values) = (Copier::new(SHARED_KEY_BYTES), Copier::new(SHARED_VALUE_BYTES));
    for index in 0..count {
        let key = number(rest)?.checked_sub(1).map(|length| take(rest, length)).transpose()?;
        match number(rest)? {
            0 if names.is_empty() => return Err(BatchError::Malformed),
            0 => {}
            // A redriven record has one field more than a user may send.
            width if width > RECORD_FIELDS + 1 => return Err(BatchError::TooLarge),
            width => {
                names = (0..width).map(|_| string(rest).map(field_name)).collect::<Result<_, _>>()?;
                name_bytes = names.iter().map(Bytes::len).sum();
            }
        }
        // Names are stored once for many records, so a small body can stand for a large batch.
        bytes += name_bytes + key.map_or(0, <[u8]>::len);
        fields += names.len();
        let mut record =
            Record { key: None, fields: Vec::with_capacity(if index < skip { 0 } else { names.len() }) };
        for name in &names {
            let value = string(rest)?;
            bytes += value.len();
            if index >= skip {
                record.fields.push((name.clone(), values.copy(value, rest.len())));
            }
        }
        if bytes > PACKED_BYTES || fields > PACKED_FIELDS {
            return Err(BatchError::TooLarge);
        } else if index >= skip {
            record.key = key.map(|key| keys.copy(key, rest.len()));
            each(record);
        }
    }
    if rest.is_empty() { Ok(()) } else { Err(BatchError::Malformed) }
}

/// Copies small strings into shared blocks, as an allocation for each would cost more than decompressing it.
struct Copier {
    block: BytesMut,
    block_bytes: usize,
}

impl Copier {
    fn new(block_bytes: usize) -> Self {
        Self { block: BytesMut::new(), block_bytes }
    }

    /// At most `more` bytes will follow.
    fn copy(&mut self, string: &[u8], more: usize) -> Bytes {
        if string.len() > self.block.capacity() {
            if string.len() > self.block_bytes / 3 || more == 0 {
                return Bytes::copy_from_slice(string);
            }
            self.block = BytesMut::with_capacity(self.block_bytes.min(string.len() + more));
        }
        self.block.extend_from_slice(string);
        self.block.split().freeze()
    }
}

/// The usual names are static, so that records share them without an allocation or a count of references.
pub(crate) fn field_name(name: &[u8]) -> Bytes {
    let usual = [KEY_FIELD, PAYLOAD_FIELD].into_iter().find(|usual| usual.as_bytes() == name);
    usual.map_or_else(|| Bytes::copy_from_slice(name), Bytes::from)
}

fn number(rest: &mut &[u8]) -> Result<usize, BatchError> {
    varint::number(rest).ok_or(BatchError::Malformed)
}

fn take<'a>(rest: &mut &'a [u8], length: usize) -> Result<&'a [u8], BatchError> {
    rest.split_off(..length).ok_or(BatchError::Malformed)
}

fn string<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8], BatchError> {
    varint::string(rest).ok_or(BatchError::Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(records: &[Record]) -> Vec<EncodedRecord> {
        records.iter().map(|record| EncodedRecord::redriven(record).unwrap()).collect()
    }

    fn encode(records: &[Record]) -> Option<Vec<u8>> {
        super::encode(&encoded(records))
    }

    fn decoded(batch: &[u8], count: usize, skip: usize) -> Result<Vec<Record>, BatchError> {
        let mut records = Vec::new();
        decode(batch, count, skip, |record| records.push(record)).map(|()| records)
    }

    fn random_records(rng: &mut fastrand::Rng) -> Vec<Record> {
        let alphabet = *rng.choice(&[1, 4, 255]).unwrap();
        let bytes = |rng: &mut fastrand::Rng| {
            let length = *rng.choice(&[0, 1, 5, 126, 127, 128, 300]).unwrap();
            Bytes::from_iter((0..length).map(|_| rng.u8(..=alphabet)))
        };
        let names = [Bytes::from(PAYLOAD_FIELD), Bytes::new(), bytes(rng)];
        let record = |_| Record {
            key: rng.bool().then(|| bytes(rng)),
            fields: (0..rng.usize(1..3)).map(|_| (rng.choice(&names).unwrap().clone(), bytes(rng))).collect(),
        };
        (0..30).map(record).collect()
    }

    /// A batch with a true checksum, whatever it holds.
    fn forged(format: u8, compression: u8, records: u16, length: usize, stored: &[u8]) -> Vec<u8> {
        let rest =
            [&[format, compression][..], &records.to_le_bytes(), &(length as u32).to_le_bytes(), stored];
        sealed(&rest.concat())
    }

    fn sealed(rest: &[u8]) -> Vec<u8> {
        [&crc32fast::hash(rest).to_le_bytes(), rest].concat()
    }

    #[test]
    fn any_records_come_back_from_any_place_in_their_batch() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut records = random_records(&mut rng);
            records.truncate(rng.usize(1..=records.len()));
            let (batch, skip) = (encode(&records).unwrap(), rng.usize(..=records.len()));
            assert_eq!(decoded(&batch, records.len(), skip).unwrap(), records[skip..], "seed {seed}");
        }
    }

    #[test]
    fn a_large_binary_batch_is_compressed_only_if_that_pays() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for (least, expected) in [(0, UNCOMPRESSED), (240, ZSTANDARD)] {
            let record = |_| Record::new(Bytes::from_iter((0..100).map(|_| rng.u8(least..)))).with_key("key");
            let records = Vec::from_iter((0..500).map(record));
            let batch = encode(&records).unwrap();
            assert_eq!((batch[5], decoded(&batch, 500, 0).unwrap()), (expected, records));
        }
    }

    #[test]
    fn every_cut_and_every_flipped_bit_is_refused() {
        let records = vec![Record::new("the same text, which compresses well").with_key("k"); 20];
        let batch = encode(&records).unwrap();
        assert_eq!(batch[5], ZSTANDARD);
        for length in 0..batch.len() {
            let expected = if length < HEADER_BYTES { BatchError::Cut } else { BatchError::Checksum };
            assert_eq!(decoded(&batch[..length], 20, 0), Err(expected));
        }
        for bit in 0..batch.len() * 8 {
            let mut flipped = batch.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(decoded(&flipped, 20, 0), Err(BatchError::Checksum));
        }
        assert_eq!(decoded(&batch, 19, 0), Err(BatchError::Malformed));
    }

    #[test]
    fn a_small_value_cannot_unpack_to_more_than_a_batch_may_hold() {
        let zeros = zstd::bulk::compress(&vec![0; 64 << 20], LEVEL).unwrap();
        assert_eq!(decoded(&forged(1, ZSTANDARD, 1, 64 << 20, &zeros), 1, 0), Err(BatchError::TooLarge));
        assert_eq!(decoded(&forged(1, ZSTANDARD, 1, 100, &zeros), 1, 0), Err(BatchError::Malformed));
        assert!(WORKSPACE.with_borrow(|it| it.buffer.capacity()) <= BODY_BYTES);

        let long_name = Record::default().with_field(vec![b'n'; 1 << 20], "");
        let many_fields = Record { key: None, fields: vec![Default::default(); RECORD_FIELDS] };
        for record in [long_name, many_fields] {
            let (records, mut body) = (vec![record; 100], Vec::new());
            assert_eq!(encode(&records), None);
            write_body(&encoded(&records), &mut body);
            let batch = forged(1, UNCOMPRESSED, 100, body.len(), &body);
            assert_eq!(decoded(&batch, 100, 0), Err(BatchError::TooLarge));
        }
    }

    #[test]
    fn the_largest_batch_is_read_and_a_later_format_asks_for_an_upgrade() {
        let mut record = Record {
            key: Some(Bytes::new()),
            fields: vec![Default::default(); PACKED_FIELDS / PACKED_RECORDS],
        };
        record.fields[0].1 = vec![7; PACKED_BYTES / PACKED_RECORDS].into();
        let records = vec![record; PACKED_RECORDS];
        assert!(decoded(&encode(&records).unwrap(), PACKED_RECORDS, 0).unwrap() == records);
        assert_eq!(decoded(&forged(2, 9, 1, 0, &[]), 1, 0), Err(BatchError::Newer(2)));
    }

    #[test]
    fn fuzz_a_batch_with_a_true_checksum_is_refused_or_packs_again_to_the_same_records() {
        let records = random_records(&mut fastrand::Rng::with_seed(1));
        let samples = [&records[..], &[Record::new("a").with_key("k"), Record::new("b").with_field("", "")]];
        let samples = samples.map(|records| encode(records).unwrap()[4..].to_vec());
        rsc_testkit::fuzz(&samples, |rest| {
            let count = rest.get(2..4).map_or(1, |mut count| usize::from(count.get_u16_le()));
            if let Ok(records @ [_, ..]) = decoded(&sealed(rest), count, 0).as_deref() {
                assert_eq!(decoded(&encode(records).unwrap(), count, 0).unwrap(), records);
            }
        });
    }
}
