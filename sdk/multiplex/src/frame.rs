//! The frames of a multiplexed connection.
//!
//! A frame is its length in four bytes, big-endian, and then a first line, headers, an empty line and the body. Lines
//! end with `\n`. The first is `ID METHOD TARGET` or `ID CANCEL` from the client, and `ID STATUS` from the node.

use std::io::{self, Write};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri};
use tokio::io::AsyncRead;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use crate::limits;

/// A name and a value, neither with a line break.
pub type Header<'a> = (&'a str, &'a [u8]);

const CANCEL: &[u8] = b"CANCEL";

/// The frames that `io` brings, without their lengths. One over `limit` bytes is an error.
pub fn reader<T: AsyncRead>(io: T, limit: usize) -> FramedRead<T, LengthDelimitedCodec> {
    LengthDelimitedCodec::builder().max_frame_length(limit).new_read(io)
}

/// Appends all of a frame but its body.
fn write_head<'a>(
    out: &mut Vec<u8>,
    (id, words): (u64, &[&[u8]]),
    headers: impl IntoIterator<Item = Header<'a>>,
    body_bytes: usize,
) {
    let start = out.len();
    write!(out, "\0\0\0\0{id}").expect("a vector takes any write");
    for word in words {
        out.push(b' ');
        out.extend_from_slice(word);
    }
    for (name, value) in headers {
        [b"\n", name.as_bytes(), b": ", value].into_iter().for_each(|part| out.extend_from_slice(part));
    }
    out.extend_from_slice(b"\n\n");
    let length = u32::try_from(out.len() - start - 4 + body_bytes).unwrap_or(u32::MAX);
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

/// Appends a request, or returns false and appends nothing if it is over the limit.
pub fn write_request(
    out: &mut Vec<u8>,
    id: u64,
    (method, target): (&Method, &str),
    headers: &[Header<'_>],
    body: &[u8],
) -> bool {
    let start = out.len();
    let words = [method.as_str().as_bytes(), target.as_bytes()];
    write_head(out, (id, &words), headers.iter().copied(), body.len());
    let fits = out.len() - start - 4 + body.len() <= limits::REQUEST_BYTES;
    if fits {
        out.extend_from_slice(body)
    } else {
        out.truncate(start)
    }
    fits
}

/// Appends the news that the client no longer waits for a request.
pub fn write_cancel(out: &mut Vec<u8>, id: u64) {
    write_head(out, (id, &[CANCEL]), [], 0);
}

/// Appends a reply up to its body, which the caller writes next.
pub fn write_reply_head<'a>(
    out: &mut Vec<u8>,
    (id, status): (u64, StatusCode),
    headers: impl IntoIterator<Item = Header<'a>>,
    body_bytes: usize,
) {
    write_head(out, (id, &[status.as_str().as_bytes()]), headers, body_bytes);
}

fn invalid(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("a frame has {what}"))
}

/// Takes the bytes before the first `separator` off `bytes`, and drops the separator.
fn take_until(bytes: &mut Bytes, separator: u8) -> Option<Bytes> {
    let at = bytes.iter().position(|&byte| byte == separator)?;
    let mut taken = bytes.split_to(at + 1);
    taken.truncate(at);
    Some(taken)
}

/// A frame's id, the rest of its first line, its headers and its body.
fn split(mut frame: Bytes) -> io::Result<(u64, Bytes, HeaderMap, Bytes)> {
    let mut line = || take_until(&mut frame, b'\n').ok_or_else(|| invalid("no empty line"));
    let (mut first, mut headers) = (line()?, HeaderMap::new());
    let id = take_until(&mut first, b' ').and_then(|id| str::from_utf8(&id).ok()?.parse().ok());
    let id = id.ok_or_else(|| invalid("no id"))?;
    loop {
        let mut value = line()?;
        if value.is_empty() {
            return Ok((id, first, headers, frame));
        } else if headers.len() == limits::HEADERS {
            return Err(invalid("too many headers"));
        }
        let name = take_until(&mut value, b':').and_then(|name| HeaderName::from_bytes(&name).ok());
        let value = HeaderValue::from_maybe_shared(value.slice_ref(value.trim_ascii())).ok();
        let (name, value) = name.zip(value).ok_or_else(|| invalid("an invalid header"))?;
        headers.append(name, value);
    }
}

/// A client's frame: a request, or with `None` the cancellation of one.
pub fn read_request(frame: Bytes) -> io::Result<(u64, Option<Request<Bytes>>)> {
    let (id, mut target, headers, body) = split(frame)?;
    if target == CANCEL {
        return Ok((id, None));
    }
    let method = take_until(&mut target, b' ').and_then(|method| Method::from_bytes(&method).ok());
    let uri = Some(target).filter(|it| it.starts_with(b"/")).and_then(|it| Uri::from_maybe_shared(it).ok());
    let (method, uri) = method.zip(uri).ok_or_else(|| invalid("an invalid method or target"))?;
    let mut request = Request::new(body);
    (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, uri, headers);
    Ok((id, Some(request)))
}

/// A node's frame.
pub fn read_reply(frame: Bytes) -> io::Result<(u64, Response<Bytes>)> {
    let (id, status, headers, body) = split(frame)?;
    let status = StatusCode::from_bytes(&status).map_err(|_| invalid("an invalid status"))?;
    let mut reply = Response::new(body);
    (*reply.status_mut(), *reply.headers_mut()) = (status, headers);
    Ok((id, reply))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_have_the_documented_bytes() {
        let mut out = Vec::new();
        assert!(write_request(&mut out, 7, (&Method::POST, "/a?b"), &[("x", b"y: z")], b"{\n\n}"));
        assert_eq!(out, b"\0\0\0\x197 POST /a?b\nx: y: z\n\n{\n\n}");
        let (id, request) = read_request(Bytes::from(out).slice(4..)).unwrap();
        let (head, body) = request.unwrap().into_parts();
        assert_eq!(
            format!("{id} {} {} {:?}", head.method, head.uri, head.headers),
            r#"7 POST /a?b {"x": "y: z"}"#
        );
        assert_eq!(body, "{\n\n}");

        let mut out = Vec::new();
        write_cancel(&mut out, 7);
        assert!(!write_request(&mut out, 8, (&Method::GET, "/"), &[], &[0; limits::REQUEST_BYTES]));
        write_reply_head(&mut out, (7, StatusCode::NOT_FOUND), [], 2);
        assert_eq!(out, b"\0\0\0\x0a7 CANCEL\n\n\0\0\0\x097 404\n\n");
    }

    #[test]
    fn a_malformed_frame_is_an_error_that_names_its_fault() {
        let crowded = format!("1 GET /\n{}\n", "a: b\n".repeat(limits::HEADERS + 1));
        for (frame, fault) in [
            ("", "no empty line"),
            ("1 GET /\n", "no empty line"),
            ("-1 GET /\n\n", "no id"),
            ("1 GET\n\n", "method or target"),
            ("1 GET http://elsewhere/\n\n", "method or target"),
            ("1 GET /a b\n\n", "method or target"),
            ("1 GET /\nname\n\n", "invalid header"),
            ("1 GET /\nname: \0\n\n", "invalid header"),
            (&crowded, "too many headers"),
        ] {
            let error = read_request(Bytes::copy_from_slice(frame.as_bytes())).unwrap_err();
            assert!(error.to_string().contains(fault), "{frame:?}: {error}");
        }
    }
}
