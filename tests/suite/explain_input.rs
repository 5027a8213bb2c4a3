//! What `explain` reads from records and messages, however they were saved or pasted.

use serde_json::{Value, json};

use crate::support::command::with_input;
use crate::support::scene::finds;

tests! {
    Mounts: [
        every_field_is_read, every_form_gives_the_same_denial, a_record_may_be_wrapped_at_any_column,
        no_record_is_lost_or_doubled_between_windows, a_name_is_read_as_the_kernel_meant_it,
        what_is_no_denial_is_not_taken_for_one, each_engine_has_its_words_for_a_failed_relabel,
        only_a_slow_container_may_be_a_slow_relabel, the_pod_is_named_in_the_line_or_above_it,
    ],
}

const RAW: &str = "type=AVC msg=audit(1700000000.123:456): avc:  denied  { read } for  pid=42 \
    comm=\"app\" name=\"..data\" dev=\"sdb\" ino=7 scontext=system_u:system_r:container_t:s0:c10,c20 \
    tcontext=system_u:object_r:var_lib_t:s0 tclass=lnk_file permissive=1";

fn answer(text: impl AsRef<[u8]>) -> Value {
    with_input("explain --json", text).exits(0).json()
}

/// Without their times, which some forms lack.
fn findings(text: impl AsRef<[u8]>) -> Value {
    let mut findings = answer(text)["findings"].take();
    for finding in findings.as_array_mut().unwrap() {
        (finding["first"], finding["last"]) = (Value::Null, Value::Null);
    }
    findings
}

fn every_field_is_read() {
    let found = finds(RAW, "wrong_type");
    for (field, value) in [
        ("source", json!("system_u:system_r:container_t:s0:c10,c20")),
        ("target", json!("system_u:object_r:var_lib_t:s0")),
        ("accesses", json!(["read lnk_file"])),
        ("names", json!(["..data"])),
        ("programs", json!(["app"])),
        ("permissive", json!(true)),
    ] {
        assert_eq!(found[field], value);
    }
    with_input("explain", RAW).says("/dev/sdb").says("-inum 7");
}

fn every_form_gives_the_same_denial() {
    let avc = &RAW[RAW.find("avc:").unwrap()..];
    let forms = [
        format!("node=n1 {RAW}\x1dAUID=\"unset\"\n"),
        format!("type=AVC msg=audit(11/14/2023 22:13:20.123:456) : {} \n", avc.replace('"', "")),
        format!("[  12.5] audit: type=1400 audit(1700000000.123:456): {avc}\r\n"),
        format!("\u{feff}Nov 14 22:13:20 n1 audit[42]: AVC {avc}"),
        format!("Access is denied, see:\n\n> > {}\nthanks", RAW.replace(' ', "\r\n> > ")),
        format!("{{\"MESSAGE\":\"AVC {}\"}}", avc.replace('"', "\\\"")),
        RAW.replace(" scontext", " \\\n  scontext").replace(" tclass", " \\ \r\n  tclass"),
        RAW.replace("denied", "\x1b[01;31mdenied\x1b[m"),
        RAW.replace("  ", " \u{a0}").replace("=\"", "=“").replace('"', "”"),
    ];
    for form in forms {
        assert_eq!(findings(&form), findings(RAW), "{form}");
    }
    let utf16: Vec<_> =
        format!("\u{feff}{RAW}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(findings(utf16), findings(RAW));
}

/// A record that was read differently would be a second finding, or add a name.
fn a_record_may_be_wrapped_at_any_column() {
    let wrapped = |width| RAW.as_bytes().chunks(width).collect::<Vec<_>>().join(&b"\n> "[..]);
    let all = (1..RAW.len()).map(wrapped).collect::<Vec<_>>().join(&b"\n\n"[..]);
    assert_eq!(findings(all), findings(format!("{RAW}\n").repeat(RAW.len() - 1)));
}

fn no_record_is_lost_or_doubled_between_windows() {
    for separator in ['\n', ' '] {
        assert_eq!(finds(&format!("{RAW}{separator}").repeat(5000), "wrong_type")["count"], 5000);
    }
}

fn a_name_is_read_as_the_kernel_meant_it() {
    let (interpreted, forged) =
        (RAW.replace('"', ""), "scontext=u:r:t:s0tcontext=u:r:t:s0tclass=dir");
    for (record, name) in [
        (RAW.replace("\"..data\"", "6120620A"), "a b\n"),
        (RAW.replace("..data", "6120620A"), "6120620A"),
        (interpreted.replace("..data", "CAFE"), "CAFE"),
        (interpreted.replace("..data", "my file"), "my file"),
        (RAW.replace("..data", forged), forged),
    ] {
        let found = finds(&record, "wrong_type");
        assert_eq!(
            (&found["names"], &found["accesses"]),
            (&json!([name]), &json!(["read lnk_file"]))
        );
    }
}

fn what_is_no_denial_is_not_taken_for_one() {
    for text in [
        &RAW.replace("denied", "granted"),
        "Readiness probe failed: Get \"http://a\": context deadline exceeded",
        "we relabel \"/v\" by hand, and allow it for now",
        "cat: /v/a: Permission denied 3 times",
        "avc:  denied  { read } for pid=1",
        "processing tar file: lsetxattr /bin/ping: operation not supported",
        "Mounting arguments: -t nfs -o context=x a:/b /c\nOutput: Connection timed out",
        "SELinux:  policy capability open_perms=1",
    ] {
        assert_eq!(findings(text), json!([]), "{text}");
    }
    assert_eq!(answer(&RAW[..RAW.find("scontext").unwrap()])["unreadable"], 1);
}

fn each_engine_has_its_words_for_a_failed_relabel() {
    for (text, cause) in [
        ("desc = relabel failed /v: lsetxattr /v/a: read-only file system\"", "read-only"),
        ("relabel failed /v: lsetxattr(label=u:r:t:s0) /v/a: invalid argument", "does not know"),
        (r#"err="relabel \\\"/v\\\" with \\\"u:r:t:s0\\\" failed: permission denied""#, "denied"),
        ("error setting label on mount source\n'/v':\npermission\ndenied", "denied"),
        ("Error: lsetxattr /v: operation not supported", "no labels"),
        ("Error: lsetxattr(label=u:r:t:s0) /v: operation not permitted", "owner"),
        ("Relabeling content in /v is not allowed.", "system directory"),
        ("Error: lsetxattr /v: operation not supported, for /srv/player", "no labels"),
        ("Error: SELinux relabeling of /v is not allowed", "system directory"),
        ("SELinux relabeling of /v is not allowed: \"operation not supported\".", "no labels"),
        (
            "Mar 04 09:00:01 relabel failed /v: new\nMar 04 09:00:02 permission denied",
            "its message",
        ),
    ] {
        let found = finds(text, "relabel_failed");
        assert_eq!(found["host_paths"][0]["path"], "/v");
        assert!(found["cause"].as_str().unwrap().contains(cause), "{text}: {found}");
    }
}

fn only_a_slow_container_may_be_a_slow_relabel() {
    let ctr = "error reserving ctr name k8s_app_web-0_shop_1234_0 for id 1: name is reserved";
    let at_stage = |stage| format!("Currently at stage container {stage}: {ctr}");
    for (text, verdict, certainty) in [
        (ctr.into(), "slow_relabel", "possible"),
        (at_stage("volume configuration"), "slow_relabel", "certain"),
        (at_stage("storage creation"), "unknown", "certain"),
        (ctr.replace("ctr name k8s_app", "pod name k8s"), "unknown", "certain"),
        (
            "failed to reserve container name \"app_web-0_shop_1234_0\": name".into(),
            "slow_relabel",
            "possible",
        ),
    ] {
        let found = finds(&text, verdict);
        assert_eq!(found["pods"], json!([{ "name": "shop/web-0", "uid": "1234" }]), "{text}");
        assert_eq!(found["certainty"], certainty, "{text}");
    }
}

fn the_pod_is_named_in_the_line_or_above_it() {
    let event = "Error: context deadline exceeded";
    for text in [
        format!("E0304 09:00:01.0 \"Error syncing pod\" err=\"{event}\" pod=\"shop/web-0\""),
        format!("shop   9m   Warning   Failed   pod/web-0   {event}"),
        format!("Name: web-0\nNamespace:  shop\n  Name: cfg\n  Warning Failed 9m {event}"),
    ] {
        assert_eq!(finds(&text, "slow_relabel")["pods"][0]["name"], "shop/web-0", "{text}");
    }
}
