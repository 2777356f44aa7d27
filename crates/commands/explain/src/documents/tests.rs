use serde_json::json;

use super::*;

fn objects(bytes: &[u8]) -> Result<Vec<(Value, usize)>, String> {
    read_with(Detail::Whole, bytes)
}

fn read_with(detail: Detail, bytes: &[u8]) -> Result<Vec<(Value, usize)>, String> {
    let mut objects = Vec::new();
    let outcome = parse(bytes, detail, &mut |object, line| {
        objects.push((object.to_value()?, line));
        Ok(())
    });
    outcome.map(|_| objects).map_err(|error| format!("{error:#}"))
}

#[test]
fn files_read_alike_however_they_were_saved() {
    let yaml = "---\n# Source: a\n---\napiVersion: v1\nitems:\n- &a {apiVersion: v1, kind: Pod, n: 0.5}\n\
                - <<: *a\n  n: é\nkind: List\n";
    let json = "{\n\"kind\": \"PodList\",\n\"apiVersion\": \"v1\",\n\n\"items\": [\n{\"n\": 0.5}]}\n\
                {\"apiVersion\": \"v1\", \"kind\": \"Pod\", \"n\": \"é\"}";
    let pod = |n: Value| json!({"apiVersion": "v1", "kind": "Pod", "n": n});
    let expected = Ok(vec![(pod(0.5.into()), 6), (pod("é".into()), 7)]);
    for text in [yaml, json] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let little: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<_> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [text.as_bytes(), windows.as_bytes(), &little, &big] {
            assert_eq!(objects(bytes), expected, "{text}");
        }
    }
}

#[test]
fn lists_nest_and_text_that_only_resembles_a_number_stays_text() {
    let text = "kind: List\nitems:\n- kind: List\n  items: [{apiVersion: v1, kind: Pod, a: [0-5, 0644, inf, '1']}]";
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "a": ["0-5", 420, "inf", "1"]});
    assert_eq!(objects(text.as_bytes()), Ok(vec![(pod, 3)]));
}

#[test]
fn numbers_become_text_only_where_they_are_quantities() {
    let node = |fields: Value| json!({"apiVersion": "v1", "kind": "Node", "status": fields});
    let typed = node(json!({"allocatable": {"count": 1, "cpu": 2}, "capacity": {"count": 3}, "n": 4, "none": null}));
    let meant = node(json!({"allocatable": {"count": 1, "cpu": "2"}, "capacity": {"count": "3"}, "n": 4}));
    assert_eq!(objects(typed.to_string().as_bytes()), Ok(vec![(meant, 1)]));
}

#[test]
fn a_cluster_info_dump_gives_its_lists_and_not_its_logs() {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "n": 1});
    let marker = |edge, container| format!("==== {edge} logs for container {container} of pod a/b ====\n");
    let (start, inner, end) = (marker("START", "c"), marker("END", "other"), marker("END", "c"));
    let logs = [start.as_bytes(), inner.as_bytes(), pod.to_string().as_bytes(), b"\n\xff", end.as_bytes()].concat();
    let json = "{\"kind\": \"PodList\", \"apiVersion\": \"v1\", \"items\": [{\"n\": 1}]}\n";
    let yaml = "---\napiVersion: v1\nitems:\n- n: 1\nkind: PodList\n";
    for (list, lines) in [(json, [1, 6]), (yaml, [4, 13])] {
        let text = [list.as_bytes(), &logs, list.as_bytes()].concat();
        assert_eq!(objects(&text), Ok(lines.map(|line| (pod.clone(), line)).to_vec()), "{list}");
        assert!(objects(format!("{list}{start}").as_bytes()).unwrap_err().contains("cut short"));
    }
}

#[test]
fn a_bare_array_is_a_list_and_an_items_field_alone_does_not_make_one() {
    let basket = json!({"apiVersion": "a.test/v1", "kind": "Basket", "items": [1], "metadata": {"name": "b"}});
    for text in [json!([basket]), json!({"items": [basket], "kind": "List"})] {
        assert_eq!(objects(text.to_string().as_bytes()), Ok(vec![(basket.clone(), 1)]));
    }
}

#[test]
fn a_dump_loses_what_no_answer_reads_and_keeps_its_templates() {
    let spec = json!({"containers": [{"name": "a", "env": [{"name": "PASSWORD"}]}]});
    let metadata = json!({"managedFields": [{}], "labels": {"env": "a"}});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": pod}});
    let read = read_with(Detail::Pruned, format!("{pod}{job}").as_bytes()).unwrap();
    assert_eq!(read[0].0["metadata"], json!({"labels": {"env": "a"}}));
    assert_eq!((&read[0].0["spec"], &read[1].0), (&json!({"containers": [{"name": "a"}]}), &job));
}

#[test]
fn a_pod_keeps_the_conditions_and_volumes_that_an_answer_reads() {
    let condition = |(kind, status)| json!({"type": kind, "status": status});
    let kept = [("Ready", "True"), ("Initialized", "False"), ("example.test/Initialized", "True")].map(condition);
    let all = [&[condition(("PodScheduled", "True"))], &kept[..], &[condition(("ContainersReady", "True"))]].concat();
    let scratch = json!({"name": "projected", "emptyDir": {}});
    let spec = json!({"volumes": [{"name": "token", "projected": {"sources": []}}, scratch]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": spec, "status": {"conditions": all}});
    let (read, _) = &read_with(Detail::Pruned, pod.to_string().as_bytes()).unwrap()[0];
    assert_eq!((&read["status"]["conditions"], &read["spec"]["volumes"]), (&json!(kept), &json!([scratch])));
}

#[test]
fn json_is_read_as_serde_json_reads_it_wherever_it_is_cut_or_damaged() {
    let spec = json!({"a": [1, -2.5e-3, true, [], {}, [null]], "b\"\\": "é\n\u{1}", "c": {"d": false}});
    let whole = format!("{:#}", json!({"apiVersion": "v1", "kind": "Pod", "spec": spec})).into_bytes();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let (mut text, at) = (whole.clone(), random.usize(..whole.len()));
        match random.u8(..3) {
            0 => text.truncate(at),
            1 => text[at] = *random.choice(b"\"\\,:[]{}0e-x \t\xff").unwrap(),
            _ => _ = text.remove(at),
        }
        let ours = Object::of_json(&text, Detail::Whole, "").ok().map(|object| object.json);
        let theirs = serde_json::Deserializer::from_slice(&text).into_iter::<Value>().next().and_then(Result::ok);
        let ours = ours.map(|json| serde_json::from_slice::<Value>(&json).unwrap());
        assert_eq!(ours, theirs.filter(Value::is_object), "{}", String::from_utf8_lossy(&text));
    }
}

#[test]
fn objects_may_straddle_reads() {
    let pod = |n: usize| json!({"apiVersion": "v1", "kind": "Pod", "n": n, "text": "x".repeat(n * n * 97)});
    let list = json!({"items": (0..30).map(pod).collect::<Value>(), "kind": "List"});
    let expected = (0..30).map(|n| (pod(n), 3 + 6 * n)).collect();
    assert!(objects(format!("{list:#}").as_bytes()) == Ok(expected));
}

#[test]
fn joined_files_may_each_have_a_byte_order_mark() {
    let file = "\u{feff}apiVersion: v1\nkind: Pod\n";
    let pod = json!({"apiVersion": "v1", "kind": "Pod"});
    assert_eq!(objects(format!("{file}---\n{file}").as_bytes()), Ok(vec![(pod.clone(), 1), (pod, 4)]));
}

#[test]
fn json_documents_may_be_joined_to_others_as_yaml_ones_are() {
    let pod = json!({"apiVersion": "v1", "kind": "Pod"});
    for (text, lines) in [
        (format!("{pod}\n---\n{pod}\n---\n"), vec![1, 3]),
        (format!("---\n{pod}\n---\n{pod}"), vec![2, 4]),
        (format!("{pod:#} # one\r\n--- # two\r\n---\r\n\u{feff}{pod}{pod}\n# end"), vec![1, 7, 7]),
        (format!("{pod}\n---\n  apiVersion: v1\n  kind: Pod\n---\n{pod}"), vec![1, 3, 6]),
    ] {
        let expected = lines.into_iter().map(|line| (pod.clone(), line)).collect();
        assert_eq!(objects(text.as_bytes()), Ok(expected), "{text}");
    }
}

#[test]
fn a_broken_or_hostile_file_gives_its_line_and_cause() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let bomb = format!("a0: &a0 lol\n{}", (1..30).map(level).collect::<String>());
    let tower = |n: usize| format!("a{n}: &a{n} {}*a{}{}\n", "[".repeat(60), n - 1, "]".repeat(60));
    for (text, expected) in [
        ("kind: Pod\nspec: [\n  a: b\n }", "line 2: mismatched bracket"),
        ("a: 1\nb: 2\na: 3", "line 3: the key \"a\" is repeated"),
        ("\n\nkind: Pod", "line 3: the object has no apiVersion"),
        ("apiVersion: v1\nitems:\n- {apiVersion: v1, kind: Pod}", "cut short"),
        ("hello", "line 1: expected a Kubernetes object"),
        ("{\"kind\":\n\"Pod\",}", "line 2, column 7: trailing comma"),
        ("{\"kind\": \"List\", \"items\": []}\n---\n {\"a\" 1}", "line 3, column 7: expected `:`"),
        ("{\"kind\": \"List\", \"items\": []}\n--\n", "line 2: expected a Kubernetes object"),
        (&bomb, "aliases expand"),
        ("a: &a [*a]", "line 1: an alias"),
        (&"[".repeat(100_000), "line 1"),
        (&format!("a: {}{}", "[".repeat(101), "]".repeat(101)), "100 levels"),
        (&format!("a0: &a0 x\n{}{}", tower(1), tower(2)), "100 levels"),
        (&format!("{{\"a\":{}", "[".repeat(100_000)), "128 levels"),
        ("{\"kind\": \"Pod\", \"a\": [", "line 1, column 23: the text ends too soon"),
        ("PK\u{3}\u{4}", "`unzip`"),
    ] {
        let error = objects(text.as_bytes()).unwrap_err();
        assert!(error.contains(expected), "{error} lacks {expected}");
    }
}
