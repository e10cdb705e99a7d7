//! Known answers, files as people save them, and bad input.

use std::ffi::OsString;
use std::sync::Mutex;

use crate::arguments::{Arguments, find};
use crate::puzzle::Solution;
use crate::{PUZZLES, input};

/// States are counted over the whole process, so the tests take turns.
static TURN: Mutex<()> = Mutex::new(());

fn solve(name: &str, file: impl Into<Vec<u8>>) -> Solution {
    let _turn = TURN.lock();
    let text = input::decode(file.into()).unwrap();
    find(name).unwrap().read(&text).unwrap().solve().unwrap()
}

#[test]
fn each_input_gets_its_known_answer() {
    let cases = [
        ("edit", "kitten\nsitting", "3"),
        ("edit", "intention\nexecution", "5"),
        ("edit", "naïve\nnaive", "1"),
        ("knapsack", "50\n10 60\n20 100\n30 120", "220"),
        ("knapsack", "50\n10 60\n20 100\n31 120", "180"),
        ("knapsack", "2\n1 4294967295\n1 4294967295", "8589934590"),
        ("knapsack", "7", "0"),
        ("maze", "...\n...\n...", "6"),
        ("maze", "...\n.#.\n...", "2"),
        ("maze", "#", "0"),
        (
            "words",
            "cat cats and sand dog dog\ncatsanddog\ncatsandog",
            "2",
        ),
        ("words", "é, éé\néééé", "5"),
        ("coins", "6\n1 3 4", "2"),
        ("coins", "7\n2 4", "impossible"),
        ("coins", "4000000000\n1000000000", "4"),
        ("coins", "100001\n1 7", "14291"),
        (
            "tour",
            "0 10 15 20\n10 0 35 25\n15 35 0 30\n20 25 30 0",
            "80",
        ),
        ("tour", "0", "0"),
    ];
    for (name, text, answer) in cases {
        assert_eq!(solve(name, text).answer, answer, "{name}: {text}");
    }
}

#[test]
fn each_state_runs_once() {
    let solution = solve("maze", format!("{}\n", ".".repeat(21)).repeat(21));
    // 40 choose 20. The states are the cells, and the 40 just outside that a step reaches.
    assert_eq!(
        solution.answer,
        (137_846_528_820 % 1_000_000_007_u64).to_string()
    );
    assert_eq!(solution.states, 21 * 21 + 40);
}

#[test]
fn generated_input_is_valid() {
    for puzzle in PUZZLES {
        for size in [1, 2, 9] {
            let text = (puzzle.generate)(size, &mut fastrand::Rng::with_seed(7));
            let answer = solve(puzzle.name, text).answer;
            assert!(answer.parse::<u64>().is_ok(), "{}: {answer}", puzzle.name);
        }
    }
}

#[test]
fn files_are_read_as_people_save_them() {
    let text = "\u{feff} 50 \r\n\r\n10,60\r\n20\t 100\r30; 120\r\n\r\n";
    let little_endian = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big_endian = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for file in [text.as_bytes().to_vec(), little_endian, big_endian] {
        assert_eq!(solve("knapsack", file).answer, "220");
    }
    assert_eq!(solve("maze", ". . .\r\n. # .\r\n. . .\r\n").answer, "2");
    assert_eq!(input::decode(vec![b'a', 0xe9]), None);
}

#[test]
fn a_deep_recursion_fits_its_stack() {
    assert_eq!(solve("coins", "100000\n1").answer, "100000");
}

#[test]
fn bad_input_is_explained() {
    let cases = [
        ("edit", " \n", "the input is empty"),
        ("edit", "one", "expected 2 lines, found 1"),
        (
            "knapsack",
            "9\n\n1 2 3",
            "line 3: expected 2 numbers, found 3",
        ),
        ("knapsack", "9\n1 -2", "line 2: `-2` is not a whole number"),
        ("maze", "..\n.", "line 2: expected 2 cells, found 1"),
        ("maze", ".x", "line 1: `x` is neither"),
        ("words", "a b", "no text follows"),
        ("coins", "5\n1 0", "line 2: a coin cannot be worth 0"),
        ("coins", "5", "no coins follow"),
        ("tour", &"0\n".repeat(40), "40 cities are too many"),
    ];
    for (name, text, expected) in cases {
        let error = find(name).unwrap().read(text).err().unwrap().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn bad_arguments_are_explained() {
    let cases = [
        ("sudoku", "no puzzle is named `sudoku`"),
        ("maze --size", "--size needs a whole number"),
        ("maze --size=0", "--size for `maze` is from 1"),
        ("--size 5", "--size needs a puzzle's name"),
        ("maze a.txt --size 5", "give a file or --size"),
        ("maze a.txt b.txt", "unexpected `b.txt`"),
        ("--fast", "unknown option `--fast`"),
    ];
    for (line, expected) in cases {
        let parsed = Arguments::parse(line.split(' ').map(OsString::from));
        let error = parsed.err().unwrap().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}
