use model::Shared;
use serde_json::json;

use super::*;
use crate::tests::fixtures::{decode, slice};

fn profile() -> Shared<Profile> {
    let device = json!({
        "name": "gpu0",
        "attributes": {
            "model": {"string": "a100"},
            "cores": {"int": 108},
            "shared": {"bool": false},
            "firmware": {"version": "1.2.3-rc.1+build5"},
            "pcie.test/root": {"string": "0000:00"},
        },
        "capacity": {"memory": {"value": "80Gi"}, "pcie.test/lanes": {"value": "16"}},
    });
    decode::<crate::ResourceSlice>(&slice("a", vec![device])).devices[0].profile.clone()
}

fn evaluate(source: &str) -> Result<bool, String> {
    Expression::new(source).matches(&profile()).map_err(|failure| failure.to_string())
}

#[test]
fn true_expressions_hold_and_their_negations_do_not() {
    for source in
        include_str!("true_expressions.cel").lines().filter(|line| !line.is_empty() && !line.starts_with("//"))
    {
        assert_eq!(evaluate(source), Ok(true), "{source}");
        assert_eq!(evaluate(&format!("!({source})")), Ok(false), "{source}");
    }
}

#[test]
fn the_newest_list_functions_work() {
    for source in [
        "[3, 1, 2].sort() == [1, 2, 3] && [1, 1, 2].distinct() == [1, 2] && lists.range(3) == [0, 1, 2]",
        "[[1], [2, 3]].flatten().slice(1, 3).reverse() == [3, 2]",
        "['bb', 'a'].sortBy(word, word.size()) == ['a', 'bb']",
        "quantity('-1').sign() == -1",
    ] {
        assert_eq!(evaluate(source), Ok(true), "{source}");
    }
}

#[test]
fn failures_name_their_cause() {
    for (source, expected) in [
        ("device.attributes['gpu.test'].colour == 'red'", "CEL runtime error: no such key: colour"),
        ("device.capacity['other.test'].memory == quantity('1')", "CEL runtime error: no such key: memory"),
        ("device.attributes['gpu.test'].cores", "CEL result of type int could not be converted to bool"),
        ("quantity('lots') == quantity('1')", "\"lots\" is not a quantity"),
        ("quantity('1.5').asInteger() == 1", "cannot convert value to integer"),
        ("semver('1.2').major() == 1", "invalid semantic version \"1.2\""),
        ("'a'.matches('(')", "Illegal regex"),
        ("'a'.matches('((a{100}){100}){100}')", "Illegal regex"),
        ("[].min() == 1", "min called on empty list"),
        ("['a', 'b'].sum() == 'ab'", "no such overload"),
        ("[1, 2].transformMapEntry(i, v, {'same': v}).size() == 1", "key already exists"),
        ("1 / 0 == 0", "CEL runtime error: Division by zero"),
        ("9223372036854775807 + 1 > 0", "CEL runtime error: Overflow"),
        ("novelty(device)", "novelty"),
        ("device.driver ==", "CEL compile error: line 1, column 17"),
        ("", "CEL compile error"),
        ("cel.bind(a.b, 1, true)", "CEL compile error: a macro's variable must be a simple name"),
        ("Thing{a: 1} == 1", "CEL compile error: undeclared reference to 'Thing'"),
        (&"true && ".repeat(2000), "CEL compile error: the expression has 16000 bytes and the limit is 10240"),
    ] {
        let error = evaluate(source).expect_err(source);
        assert!(error.contains(expected), "{source}: {error}");
    }
}

/// `seed`, put through `step` (an expression in `x`) `times` times.
fn iterated(seed: &str, step: &str, times: usize) -> String {
    format!("[{seed}]{}[0]", format!(".map(x, {step})").repeat(times))
}

#[test]
fn runaway_expressions_stop_at_the_cost_limit() {
    let (text, numbers) = (iterated("'0123456789'", "x + x", 14), "lists.range(3000)");
    let loops = |body: &str| format!("cel.bind(l, {numbers}, l.all(a, l.all(b, l.all(c, {body}))))");
    for source in [
        loops("true"),
        format!("{} || true", loops("l + l == [] || true")),
        format!("cel.bind(l, {numbers}, l.exists(i, a, l.exists(j, b, l == [])))"),
        format!("cel.bind(l, {numbers}, l.map(a, l).size() > 0)"),
        format!("cel.bind(o, optional.of({{'k': [{numbers}]}}), {numbers}.all(a, o.k[0][0].hasValue()))"),
        format!("{}.size() > 0", iterated("'0123456789'", "x + x", 60)),
        format!("{}.size() > 0", iterated(numbers, "[x, x]", 60)),
        format!("{}.size() > 0", iterated("1", &format!("{}x{}", "[".repeat(50), "]".repeat(50)), 60)),
        format!("cel.bind(s, {text}, s.replace('', s) != '')"),
        format!("cel.bind(s, {text}, {numbers}.map(n, 'a').join(s) != '')"),
        format!("cel.bind(s, {text}, s.indexOf(s + 'x') < 0)"),
        format!("cel.bind(s, {text}, s.matches(s))"),
        format!("cel.bind(s, {text}, s.findAll('.').size() > 0)"),
        format!("{numbers}.all(n, !'a'.matches(string(n)))"),
        format!("{numbers}.distinct().size() > 0"),
        "lists.range(1000001).size() > 0 || true".to_owned(),
        format!("{}false", "lists.range(999999) == [] || ".repeat(300)),
        format!("sets.equivalent({numbers}, {numbers})"),
    ] {
        let expected = "CEL runtime error: operation cancelled: actual cost limit exceeded";
        assert_eq!(evaluate(&source).unwrap_err(), expected, "{source}");
    }
}

#[test]
fn a_long_list_costs_in_proportion_to_its_length() {
    let source = "cel.bind(l, lists.range(5000), l.map(n, n + 1).filter(n, l[n - 1] < l.size()).size() == 5000)";
    assert_eq!(evaluate(source), Ok(true));
}

#[test]
fn nesting_is_evaluated_or_refused_without_overflowing_the_stack() {
    let shapes: [fn(usize) -> String; 7] = [
        |n| format!("{}true{}", "(".repeat(n), ")".repeat(n)),
        |n| format!("{}1{} != []", "[".repeat(n), "]".repeat(n)),
        |n| format!("0{} > 0", "+1".repeat(n)),
        |n| format!("{}true", "false?false:".repeat(n)),
        |n| format!("'a'{} == 'a'", ".replace('','')".repeat(n)),
        |n| format!("{}true{}", "[1].all(i,v,".repeat(n), ")".repeat(n)),
        |n| format!("optional.none(){}.orValue(true)", ".a".repeat(n)),
    ];
    for shape in shapes {
        for depth in [2, 5, 10, 20, 100] {
            assert_eq!(evaluate(&shape(depth)), Ok(true), "{}", shape(depth));
        }
        let longest = (300..).step_by(100).map(shape).take_while(|source| source.len() <= MAX_LENGTH).last().unwrap();
        assert!(evaluate(&longest).unwrap_err().starts_with("CEL compile error"), "{longest}");
    }
}

#[test]
fn extreme_values_are_errors() {
    let unordered = "lists.range(200).map(n, n % 3 == 0 ? 0.0 / 0.0 : double(n * 7 % 50))";
    for source in [
        "timestamp('9999-12-31T23:59:59Z') + duration('1e30h')",
        "timestamp('0001-01-01T00:00:00Z') - duration('9999999999999h')",
        "timestamp(9223372036854775807)",
        "duration('-1e30h')",
        "-9223372036854775808 % -1",
        "-9223372036854775808 / -1",
        "-(-9223372036854775808)",
        "int(1e308)",
        "'é'.substring(-9223372036854775808, 9223372036854775807)",
        "[1].slice(1, 0)",
        "[1][18446744073709551615u]",
        "lists.range(9223372036854775807)",
        "'%.99999999999999999999f'.format([1.0])",
        "semver('18446744073709551615.0.0').major()",
        &format!("{unordered}.sort()"),
        &format!("{unordered}.sortBy(n, n)"),
    ] {
        let error = evaluate(&format!("[{source}].size() == 1")).expect_err(source);
        assert!(error.starts_with("CEL runtime error"), "{source}: {error}");
    }
}

#[test]
fn no_random_expression_panics() {
    const ATOMS: &str = "0 1 -1 64 9223372036854775807 -9223372036854775808 18446744073709551615u 1e308 (0.0/0.0) '' \
        'aé𝄞' '%s%.99f%x%b' '-99:99' '+23:59' 'Asia/Tokyo' b'\\xff' null true [] [1,2] ['a'] {} {'a':1} device \
        device.attributes optional.none() quantity('9e99') quantity('-9e99') semver('1.2.3') ip('::1') cidr('::/0') \
        url('/') duration('2562047h') duration('-2562047h') timestamp('9999-12-31T23:59:59Z') \
        timestamp('0001-01-01T00:00:00Z')";
    const METHODS: &str = "size charAt substring indexOf lastIndexOf replace split join format trim reverse slice \
        flatten sort distinct sum min isSorted first unwrapOpt findAll matches contains add sub asInteger compareTo \
        getDayOfYear getDayOfMonth getDayOfWeek getHours getFullYear getMilliseconds value orValue or containsIP getQuery";
    const FUNCTIONS: &str = "int uint double string bytes bool type dyn duration timestamp quantity semver url cidr \
        lists.range strings.quote optional.ofNonZeroValue - !";
    fn word(rng: &mut fastrand::Rng, words: &'static str) -> &'static str {
        rng.choice(words.split_whitespace().collect::<Vec<_>>()).unwrap()
    }
    fn expression(rng: &mut fastrand::Rng, depth: u32) -> String {
        if depth == 0 {
            return word(rng, ATOMS).to_owned();
        }
        let [a, b, c] = [depth - 1, 0, 0].map(|depth| expression(rng, depth));
        match rng.u8(..8) {
            0 => format!("({a} {} {b})", word(rng, "+ - * / % < == in && ||")),
            1 => format!("({a})[{}{b}]", word(rng, "? -")),
            2 => format!("{}({a})", word(rng, FUNCTIONS)),
            3 => format!("({a}).{}(k, v, {b})", word(rng, "all transformList transformMap transformMapEntry")),
            4 => format!("({a}).{}()", word(rng, METHODS)),
            5 | 6 => format!("({a}).{}({b})", word(rng, METHODS)),
            _ => format!("({a}).{}({b}, {c})", word(rng, METHODS)),
        }
    }
    let mut rng = fastrand::Rng::with_seed(1);
    let mut values = 0;
    for _ in 0..400 {
        let depth = rng.u32(1..3);
        let source = format!("[{}].size() == 1", expression(&mut rng, depth));
        let result = evaluate(&source);
        assert_ne!(result, Ok(false), "{source}");
        values += usize::from(result.is_ok());
    }
    assert!(values > 10, "only {values} expressions had a value");
}

#[test]
fn a_device_remembers_a_bounded_number_of_results() {
    let device = Profile {
        driver: "a".into(),
        attributes: vec![],
        capacity: vec![],
        allows_multiple_allocations: false,
        results: Results::default(),
    };
    let class = Expression::new("device.driver == 'a'");
    assert_eq!(class.matches(&device), Ok(true));
    let id = class.program.get().unwrap().as_ref().unwrap().id;
    // A planted result shows whether the expression is evaluated again.
    device.results.remember(id, Ok(false));
    for number in 0..2 * REMEMBERED {
        assert_eq!(Expression::new(&format!("{number} % 2 == 0")).matches(&device), Ok(number % 2 == 0));
        assert_eq!(class.matches(&device), Ok(false));
    }
    assert_eq!(device.results.0.lock().unwrap().len(), REMEMBERED);
}
