//! Proves that a request and its reply come from holders of the cluster secret, without sending the secret.
//!
//! A request's header holds a signed [`Envelope`] with the body's length and digest, so the sender is known
//! before any of the body is read. A reply is signed together with its request's signature, so it answers that
//! request alone. A request can be replayed, which is harmless: Raft tolerates duplicated messages.

use aws_lc_rs::{digest, hmac};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use rsc_raft_store::RaftId;
use rsc_raft_store::codec::{self, CodecError};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::config::Secret;
use crate::message::VERSION;

pub(crate) const HEADER: &str = "rsc-raft-signature";

const TAG_BYTES: usize = 32;
/// The secret may sign other things too. These prefixes keep each kind of signature from passing for another.
const REQUEST: &[u8] = b"rsc-raft request\0";
const REPLY: &[u8] = b"rsc-raft reply\0";

/// Who a request is from and for.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Address {
    /// The sender's node id.
    pub(crate) from: u64,
    pub(crate) to: Option<RaftId>,
    pub(crate) cluster_id: Option<Uuid>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Envelope {
    pub(crate) address: Address,
    pub(crate) length: usize,
    digest: Vec<u8>,
    /// Makes two equal requests differ, so that an old reply cannot stand in for a new one.
    nonce: Uuid,
}

impl Envelope {
    pub(crate) fn matches(&self, body: &[u8]) -> bool {
        self.digest == digest::digest(&digest::SHA256, body).as_ref()
    }
}

/// The cluster secrets. The first signs requests.
pub(crate) struct Keys(Vec<hmac::Key>);

impl Keys {
    pub(crate) fn new(secrets: &[Secret]) -> Self {
        Self(secrets.iter().map(|secret| hmac::Key::new(hmac::HMAC_SHA256, &secret.0)).collect())
    }

    /// The header for a request.
    pub(crate) fn sign(&self, address: Address, body: &[u8]) -> Result<(String, Exchange<'_>), String> {
        let key = self.0.first().ok_or("this node has no cluster secret")?;
        let digest = digest::digest(&digest::SHA256, body).as_ref().to_vec();
        let envelope = Envelope { address, length: body.len(), digest, nonce: Uuid::new_v4() };
        let envelope = codec::encode(VERSION, &envelope).map_err(|error| error.to_string())?;
        let tag = hmac::sign(key, &[REQUEST, &envelope].concat()).as_ref().to_vec();
        Ok((BASE64.encode([&tag[..], &envelope].concat()), Exchange { key, tag }))
    }

    /// `None` unless one of the secrets signed `header`.
    pub(crate) fn verify(&self, header: &[u8]) -> Option<(Result<Envelope, CodecError>, Exchange<'_>)> {
        let bytes = BASE64.decode(header).ok()?;
        let (tag, envelope) = bytes.split_at_checked(TAG_BYTES)?;
        let signed = [REQUEST, envelope].concat();
        let key = self.0.iter().find(|key| hmac::verify(key, &signed, tag).is_ok())?;
        Some((codec::decode(VERSION, envelope), Exchange { key, tag: tag.to_vec() }))
    }
}

/// One request's signature and the key that made it, which also signs the reply.
pub(crate) struct Exchange<'a> {
    key: &'a hmac::Key,
    tag: Vec<u8>,
}

impl Exchange<'_> {
    /// Puts a signature in front of `reply`.
    pub(crate) fn sign_reply(&self, reply: &[u8]) -> Vec<u8> {
        [hmac::sign(self.key, &[REPLY, &self.tag, reply].concat()).as_ref(), reply].concat()
    }

    /// The reply in `signed`, if it is authentic and answers this request.
    pub(crate) fn verify_reply<'b>(&self, signed: &'b [u8]) -> Option<&'b [u8]> {
        let (tag, reply) = signed.split_at_checked(TAG_BYTES)?;
        hmac::verify(self.key, &[REPLY, &self.tag, reply].concat(), tag).ok().map(|()| reply)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDRESS: Address = Address { from: 1, to: Some(7), cluster_id: Some(Uuid::max()) };

    #[test]
    fn a_change_to_any_bit_of_the_header_or_to_the_body_is_noticed() {
        let keys = Keys::new(&[Secret::new("secret")]);
        let (header, _) = keys.sign(ADDRESS, b"body").unwrap();
        let envelope = keys.verify(header.as_bytes()).unwrap().0.unwrap();
        assert_eq!((envelope.address, envelope.length), (ADDRESS, 4));
        assert!(envelope.matches(b"body") && !envelope.matches(b"bodz"));

        let bytes = BASE64.decode(&header).unwrap();
        for bit in 0..bytes.len() * 8 {
            let mut changed = bytes.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert!(keys.verify(BASE64.encode(changed).as_bytes()).is_none(), "bit {bit}");
        }
    }

    #[test]
    fn a_reply_answers_only_its_own_request() {
        let keys = Keys::new(&[Secret::new("secret")]);
        let (header, first) = keys.sign(ADDRESS, b"body").unwrap();
        let (_, second) = keys.sign(ADDRESS, b"body").unwrap();
        let mut signed = keys.verify(header.as_bytes()).unwrap().1.sign_reply(b"granted");
        assert_eq!(first.verify_reply(&signed), Some(&b"granted"[..]));
        assert_eq!(second.verify_reply(&signed), None);
        *signed.last_mut().unwrap() ^= 1;
        assert_eq!(first.verify_reply(&signed), None);
    }

    #[test]
    fn fuzz_no_changed_header_is_accepted_and_no_message_breaks_the_decoder() {
        use openraft::raft::VoteRequest;

        use crate::message::{Appended, RaftRequest, Reply, Request};

        let keys = Keys::new(&[Secret::new("secret")]);
        let (header, exchange) = keys.sign(ADDRESS, b"body").unwrap();
        rsc_testkit::fuzz(&[&header], |bytes| {
            assert_eq!(keys.verify(bytes).is_some(), bytes == header.as_bytes());
            assert_eq!(exchange.verify_reply(bytes), None);
        });

        let vote = rsc_raft_store::Vote::new(3, 7);
        let peer = rsc_raft_store::Peer { node_id: 1, url: "http://a:1".into() };
        let samples = [
            BASE64.decode(&header).unwrap().split_off(TAG_BYTES),
            codec::encode(VERSION, &Request::Raft(RaftRequest::Vote(VoteRequest::new(vote, None)))).unwrap(),
            codec::encode(VERSION, &Request::IsRemoved(7, peer)).unwrap(),
            codec::encode(VERSION, &Reply::Append(Appended::HigherVote(vote))).unwrap(),
            codec::encode(VERSION, &Reply::Refused("why".into())).unwrap(),
        ];
        let mut decoded = 0;
        rsc_testkit::fuzz(&samples, |bytes| {
            decoded += usize::from(codec::decode::<Envelope>(VERSION, bytes).is_ok())
                + usize::from(codec::decode::<Request>(VERSION, bytes).is_ok())
                + usize::from(codec::decode::<Reply>(VERSION, bytes).is_ok());
        });
        assert!(decoded > 100, "only {decoded} inputs decoded");
    }
}
