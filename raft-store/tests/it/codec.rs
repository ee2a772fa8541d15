use rsc_raft_store::codec::{CodecError, decode, encode};

#[test]
fn a_value_comes_back_only_whole_and_in_its_own_version() {
    let bytes = encode(3, &(300_u64, "hi")).unwrap();
    assert_eq!(bytes, [3, 251, 44, 1, 2, b'h', b'i']);
    let read = decode::<(u64, String)>;
    assert_eq!(read(3, &bytes), Ok((300, "hi".into())));
    assert_eq!(read(4, &bytes), Err(CodecError::Version { found: 3, expected: 4 }));
    for length in 0..bytes.len() {
        assert!(matches!(read(3, &bytes[..length]), Err(CodecError::Malformed(_))));
    }
    assert_eq!(
        read(3, &[&bytes[..], &[0]].concat()),
        Err(CodecError::Malformed("1 bytes are left over".into()))
    );
}

#[test]
fn a_huge_length_is_an_error_and_not_an_allocation() {
    let bytes = [1, 253, 0, 0, 0, 0, 0, 0, 0, 0x40];
    assert!(matches!(decode::<String>(1, &bytes), Err(CodecError::Malformed(_))));
}
