use std::io::{Cursor, Read, Write, repeat};

use bytes::Bytes;

use super::*;

const PLAIN: Syntax = Syntax { csv: false, delimiter: None, array: false };
const CSV: Syntax = Syntax { csv: true, ..PLAIN };
const ARRAY: Syntax = Syntax { array: true, ..PLAIN };

/// Each record's first and last number and its payload, and the error that ended the input.
type Outcome = (Vec<(u64, u64, Bytes)>, Option<String>);

fn drain(mut input: Input) -> Outcome {
    let mut records = Vec::new();
    loop {
        let mut batch = Vec::new();
        let bad = input.read_batch(&mut batch).err();
        records.extend(batch.iter().map(|it| (it.place.first, it.place.last, it.record.fields[0].1.clone())));
        if bad.is_some() || batch.is_empty() {
            return (records, bad.map(|bad| bad.to_string()));
        }
    }
}

struct Trickle(Cursor<Vec<u8>>, usize);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(&mut buffer[..self.1])
    }
}

/// Reads `bytes`, and checks that it makes no difference in which pieces they arrive.
fn read_with(bytes: impl AsRef<[u8]>, open: impl Fn(Trickle) -> Input) -> Outcome {
    let bytes = bytes.as_ref();
    let in_pieces = |size| drain(open(Trickle(Cursor::new(bytes.to_vec()), size)));
    let whole = in_pieces(bytes.len().max(1));
    (1..bytes.len()).for_each(|size| assert_eq!(in_pieces(size), whole, "in pieces of {size}"));
    whole
}

fn read(bytes: impl AsRef<[u8]>, syntax: &Syntax, key_field: Option<&str>) -> Outcome {
    read_with(bytes, |reader| Input::keyed(reader, syntax, key_field.map(String::from)))
}

fn whole<const N: usize>(records: [(u64, u64, &'static str); N]) -> Outcome {
    (records.map(|(first, last, text)| (first, last, text.into())).into(), None)
}

#[track_caller]
fn assert_refused((records, error): Outcome, before: usize, cause: &str) {
    assert!(error.as_ref().is_some_and(|error| error.contains(cause)), "no {cause:?} in {error:?}");
    assert_eq!(records.len(), before, "{error:?}");
}

#[test]
fn a_file_from_windows_gives_the_clean_lines() {
    let lines = read("\u{feff}a\r\n\r\n \t\n b \r\nc", &PLAIN, None);
    assert_eq!(lines, whole([(1, 1, "a"), (4, 4, " b "), (5, 5, "c")]));
}

#[test]
fn bytes_that_are_not_text_pass_unchanged() {
    let lines = vec![(1, 1, b"\xff\xfe\x00\x80\rx"[..].into()), (2, 2, "\u{feff}y".into())];
    assert_eq!(read(b"\xff\xfe\x00\x80\rx\n\xef\xbb\xbfy\n", &PLAIN, None), (lines, None));
}

#[test]
fn utf16_is_refused_by_name() {
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        for (syntax, key) in [(PLAIN, None), (PLAIN, Some("k".into())), (CSV, None)] {
            let bytes = Vec::from_iter("\u{feff}東京\n".encode_utf16().flat_map(to_bytes));
            assert_refused(drain(Input::keyed(Cursor::new(bytes), &syntax, key)), 0, "UTF-16");
        }
    }
}

#[test]
fn an_endless_record_is_refused_after_those_before_it() {
    for (start, filler, syntax, values, place) in [
        ("a\n", b' ', PLAIN, None, "line 2"),
        ("{}\n", b' ', PLAIN, Some(Values::Objects), "line 2"),
        ("{}\n{\n\"", b'x', PLAIN, Some(Values::Objects), "line 2"),
        ("[{},", b'[', ARRAY, None, "element 2"),
        ("a\n1\n\"", b'\n', CSV, None, "line 3"),
    ] {
        let mut input = Input::new(start.as_bytes().chain(repeat(filler)), &syntax, values);
        assert!(input.next_text(1000).unwrap().is_some());
        let error = input.next_text(1000).unwrap_err().to_string();
        assert_eq!(error, format!("{place}: it is longer than the limit of 1000 bytes"));
    }
    assert_refused(drain(Input::new(repeat(b','), &CSV, None)), 0, "columns");
}

#[test]
fn a_batch_does_not_wait_for_more_input() {
    for (text, syntax, values) in [
        ("a\nb\n\nunfinished", PLAIN, None),
        ("{}\n{\n}\n{\n\"a\":\n", PLAIN, Some(Values::Objects)),
        ("[{},{}", PLAIN, Some(Values::Objects)),
        ("a\n1\n2\n\"3\n", CSV, None),
    ] {
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(text.as_bytes()).unwrap();
        let mut batch = Vec::new();
        Input::new(reader, &syntax, values).read_batch(&mut batch).unwrap();
        assert_eq!(batch.len(), 2, "{text:?}");
    }
}

#[test]
fn json_in_any_layout_gives_the_same_records() {
    let (a, b) = (r#"{"k":"a \" }\\","n":[1.10,{}]}"#, r#"{"k":123456789012345678901234567890}"#);
    let pretty = |text: &str| text.replace(':', ": ").replace(',', ",\r\n  ").replacen('{', "{\r\n\t", 1);
    let (pretty_a, pretty_b) = (pretty(a), pretty(b));
    for (text, [first, second]) in [
        (format!("{a}\n{b}\n"), [(1, 1), (2, 2)]),
        (format!("\u{feff}{pretty_a}\r\n\r\n\u{feff}{pretty_b} "), [(1, 4), (6, 7)]),
        (format!("[{a},{b}]"), [(1, 1), (2, 2)]),
        (format!("\u{feff}\r\n [\r\n{pretty_a} ,\r\n{pretty_b}\r\n]\r\n"), [(1, 1), (2, 2)]),
        (format!("[{a}]\n[ ]\n\u{feff}[{b}]\n"), [(1, 1), (2, 2)]),
    ] {
        let expected = whole([(first.0, first.1, a), (second.0, second.1, b)]);
        assert_eq!(read(&text, &PLAIN, Some("k")), expected, "{text}");
    }
    assert_eq!(read(" {\"k\": 1} \n", &PLAIN, Some("k")), whole([(1, 1, " {\"k\": 1} ")]));
    assert_eq!(read("[]", &PLAIN, Some("k")), whole([]));
}

#[test]
fn broken_json_names_its_place_and_cause() {
    let cases: [(&[u8], usize, &str); 15] = [
        (
            b"k,n\n1,2\n",
            0,
            "line 1: it is not a JSON object; if the input is CSV with a header line, add --csv",
        ),
        (b"{\"k\":1}\n[1]", 1, "line 2: it is not a JSON object"),
        (b"{\"k\":1},", 0, "trailing characters at column 8"),
        (b"{\"k\":1}\r{\"k\":2}", 0, "CR alone"),
        (b"{\"k\":\"\xfc\"}", 0, "byte 7 is not UTF-8"),
        (b"{\0\"\0", 0, "UTF-16"),
        (
            b"{\"k\":1}\n{\"k\":2,\n{\"k\":3}\n",
            1,
            "line 2: it is not valid JSON (key must be a string on line 3)",
        ),
        (b"{\n\"k\":1 2}", 0, "on line 2"),
        (b"{\n\"k\":1},\n", 0, "trailing characters on line 2"),
        (b"{\n", 0, "cut short"),
        (b"[{\"k\":1}", 1, "element 2: the input is cut short"),
        (b"[{\"k\":1},]", 1, "element 2: it is not valid JSON"),
        (b"[{\"k\":1} {\"k\":1}]", 1, "expected `,` or `]`"),
        (b"[{\"k\":1},\n7]", 1, "element 2: it is not a JSON object, on line 2"),
        (b"[{\"k\":1}]\n{\"k\":1}", 1, "text follows the array, on line 2"),
    ];
    for (bytes, before, cause) in cases {
        assert_refused(read(bytes, &PLAIN, Some("k")), before, cause);
    }
}

#[test]
fn an_array_is_split_only_on_request_where_it_could_be_a_record() {
    let any = |text, syntax| read_with(text, |reader| Input::new(reader, syntax, Some(Values::Any)));
    assert_eq!(any("[1, 2]\n{\n}\n3", &PLAIN), whole([(1, 1, "[1, 2]"), (2, 3, "{}"), (4, 4, "3")]));
    assert_refused(any("[1,\n2]", &PLAIN), 0, "--array");
    let elements = whole([(1, 1, "-1.50e3"), (2, 2, "[2]"), (3, 3, "\"a b\""), (4, 4, "null"), (5, 5, "7")]);
    assert_eq!(any("[-1.50e3,[ 2 ],\n\"a b\",null,7]", &ARRAY), elements);
    assert_refused(any("{}", &ARRAY), 0, "not a JSON array");
}

#[test]
fn csv_as_spreadsheets_save_it_gives_the_same_records() {
    let (a, b) = (r#"{"k":"007","say":"a, \"b\"\nc;"}"#, r#"{"k":"é","say":"5\" "}"#);
    let clean = "k,say\n007,\"a, \"\"b\"\"\nc;\"\né,5\" \n";
    let ends = |end: &str| clean.replace("y\n", &format!("y{end}")).replace("\"\né", &format!("\"{end}é"));
    assert_eq!(read(clean, &CSV, Some("k")), whole([(2, 3, a), (4, 4, b)]));
    for (text, first) in [
        (format!("\u{feff}{}", ends("\r\n")), 2),
        (ends("\r"), 2),
        (format!("\n,\n{}", clean.trim_end_matches('\n')), 4),
        (format!("sep=,\n{clean}"), 3),
        (format!("{clean},\n\u{feff}k,say\n"), 2),
        (ends(",,\n"), 2),
        (clean.replace("k,", "k, ").replace("7,", "7, ").replace("é,", "é, "), 2),
        (clean.replacen("k,say", "\u{feff}\"k\",say ", 1), 2),
        (clean.replace("k,", "k;").replace("7,", "7;").replace("é,", "é;"), 2),
        (clean.replace("k,", "k\t").replace("7,", "7\t").replace("é,", "é\t"), 2),
    ] {
        let expected = whole([(first, first + 1, a), (first + 2, first + 2, b)]);
        assert_eq!(read(&text, &CSV, Some("k")), expected, "{text:?}");
    }
    assert_eq!(read("K,n\n1, 2", &CSV, Some("k")), whole([(2, 2, r#"{"K":"1","n":" 2"}"#)]));
    assert_refused(read("ID,Id\n1,2", &CSV, Some("id")), 0, "no field");
    let named = Syntax { delimiter: Some(b';'), ..CSV };
    assert_eq!(read(";a,b\n0;1,5", &named, None), whole([(2, 2, r#"{"":"0","a,b":"1,5"}"#)]));
}

#[test]
fn ambiguous_csv_names_its_place_and_cause() {
    let cases: [(&[u8], usize, &str); 11] = [
        (b"k,a;b\n", 0, "--delimiter"),
        (b"k,k\n", 0, "the column \"k\" twice"),
        (b"m,n\n1,2\n", 0, "line 2: it has no field \"k\" (its fields: \"m\", \"n\")"),
        (b"k,n\n1,2\n3\n", 1, "line 3: it has 1 column, and the header has 2"),
        (b"k,n\n1,2,5\n", 0, "line 2: its column 3 has no name"),
        (b"Report,,\nk,n,m\n", 0, "which must be the first line"),
        (b"k,n\n1,2\n3,\"x\n4,y\n", 1, "line 3: a quote in it is never closed"),
        (b"k,n\n1,\"x\n2,y\n3,\"z\"\n", 0, "line 2: text follows a closing quote on line 4"),
        (b"k,n\n1,\xfc\n", 0, "column 2 is not UTF-8"),
        (b"k\0,\0n\0\n\0", 0, "UTF-16"),
        (b"{\"k\":1}\n", 0, "leave out --csv"),
    ];
    for (bytes, before, cause) in cases {
        assert_refused(read(bytes, &CSV, Some("k")), before, cause);
    }
}
