use super::TlsMode::{Allow, Disable, Prefer, Require, VerifyCa, VerifyFull};
use super::*;

fn parse_source(text: &str) -> Result<DatabaseUrl> {
    DatabaseUrl::parse(Path::new(text)).unwrap_or_else(|| panic!("{text} is parsed as a path"))
}

#[test]
fn each_remote_host_defaults_to_verified_tls() {
    for (text, expected_modes) in [
        ("postgres://u@db.example/x", &[VerifyFull][..]),
        ("postgres:///x?host=db.example", &[VerifyFull]),
        ("postgres://localhost/x?host=db.example", &[VerifyFull]),
        ("postgres://u@%2Ftmp,db.example/x", &[Disable, VerifyFull]),
        ("postgres://u@[::1]:1,db.example:2/x", &[Prefer, VerifyFull]),
        ("postgres://localhost/x?hostaddr=192.0.2.1", &[VerifyFull]),
        ("host=/tmp hostaddr=192.0.2.1", &[VerifyFull]),
        ("host=/tmp,db.example sslrootcert=ca.pem", &[Disable, VerifyFull]),
        ("postgres://db.example/x?sslmode=allow", &[Allow]),
        ("postgres://localhost/x?sslmode=require", &[Require]),
        ("mysql://u@db.example/x?sslmode=disable", &[Disable]),
        ("mysql://u@db.example/x?require_ssl=false", &[VerifyFull]),
        ("mysql://u@db.example/x?verify_ca=false", &[VerifyFull]),
        ("mysql://u@db.example/x?ssl-ca=ca.pem", &[VerifyFull]),
        ("mysql://u@db.example/x?ssl-mode=VERIFY_CA", &[VerifyCa]),
        ("mysql://u@db.example/x?sslMode=PREFERRED", &[Prefer]),
        ("mysql://u@127.0.0.1/x?require_ssl=true", &[VerifyFull]),
        ("mysql://u@127.0.0.1/x?require_ssl=true&verify_identity=false", &[VerifyCa]),
    ] {
        let endpoints = parse_source(text).unwrap().endpoints;
        assert_eq!(
            Vec::from_iter(endpoints.iter().map(|endpoint| endpoint.tls_mode)),
            expected_modes,
            "{text}"
        );
    }
}

#[test]
fn urls_and_keyword_strings_give_the_same_parameters() {
    for text in [
        "postgres://me%40corp:it's%20a#b@c@[::1]:7,db:8/my%20db",
        "postgres://other/x?host=::1,db&port=7,8&dbname=my%20db&user=me@corp&password=it's%20a#b@c",
        r" host = ::1,db port=7,8 user=me@corp password='it\'s a#b@c' dbname=my\ db",
    ] {
        let url = parse_source(text).unwrap();
        assert_eq!(url.format_identity(), "me@corp postgres://[::1]:7,db:8/my db", "{text}");
        assert_eq!(url.get_parameter("password"), Some("it's a#b@c"), "{text}");
    }
}

#[test]
fn invalid_parameters_are_named() {
    for (text, expected_error) in [
        ("postgres://db/x?sslcrl=list.pem", "parameter sslcrl is not supported"),
        ("postgres://db/x?sslmode=yes", "sslmode must be"),
        ("mysql://db/x?require_ssl=true&sslmode=disable", "contradicts"),
        ("host=a,b,c port=1,2", "same number of values"),
        ("host=a password='b", "single quotes"),
    ] {
        let error = format!("{:#}", parse_source(text).err().unwrap());
        assert!(error.contains(expected_error), "{text}: {error}");
    }
}

#[test]
fn name_and_errors_omit_password() {
    for text in [
        "postgres://u:hush@db:5432/x",
        "postgres://db/x?user=u&password=hush",
        "postgres://db/x?password=a&hush=b",
        "postgres://db/x&password=hush",
        "postgres://db/x?user=u?password=hush",
        "postgres://u:12/hush@db/x",
        "postgres://u:12?hush=1@db/x",
        "postgres://u:12#hush@db/x",
        "postgres://u:a@hush@db/x",
        "postgres://u:hush/x",
        "postgres://u:hush@db:port/x",
        "postgres:/u:hush@db/x",
        "mysql://db/x;user=u;password=hush",
        "oracle://u:hush@db/x",
        "jdbc:postgresql://db/x?password=hush",
        "host=db password=hush",
        "host=db password=a hush",
        "host=db password=a hush=b",
        "host=db sslpassword=hush",
        "host=u:hush@db",
        "password=hush",
        "dbname=postgres://u:hush@db/x",
        "host=db;Password=hush",
        "Server=db;Uid=u;Pwd = hush;",
        "PG:host=db password=hush",
        "u:hush@tcp(db:3306)/x",
        "u/hush@db",
    ] {
        let message =
            parse_source(text).map_or_else(|error| format!("{error:#}"), |url| url.format_identity());
        assert!(!message.contains("hush"), "{text}: {message}");
    }
}

#[test]
fn missing_partition_directory_is_a_path() {
    assert!(DatabaseUrl::parse(Path::new("vehicle=A1/part-0.parquet")).is_none());
}

proptest::proptest! {
    #[test]
    fn unescaped_password_is_never_shown(
        prefix in r"([1a:/?@#&=,%'\[\] \\]|host=|user=|port=|%40){0,6}",
        suffix in r"([1a:/?@#&=,%'\[\] \\]|host=|user=|port=|%40){0,6}",
    ) {
        let result = parse_source(&format!("postgres://u:{prefix}hush{suffix}@db/x"));
        let message = result.map_or_else(|error| format!("{error:#}"), |url| url.format_identity());
        proptest::prop_assert!(!message.contains("hush"), "{message}");
    }
}
