//! Recursions that pass a borrowed input down.

use std::collections::HashMap;

use fastrand::Rng;

use super::Case;

recursion! {
    cached(key = "(usize, usize)", convert = { (i, j) });
    by_hand((usize, usize) = (i, j));
    fn distance(a: &str, b: &str, i: usize, j: usize) -> usize {
        if i == 0 || j == 0 {
            return i + j;
        }
        let differ = usize::from(a.as_bytes()[i - 1] != b.as_bytes()[j - 1]);
        let replace = distance(a, b, i - 1, j - 1) + differ;
        replace.min(distance(a, b, i - 1, j) + 1).min(distance(a, b, i, j - 1) + 1)
    }
    fn solve(texts: &[String; 2]) -> u64 {
        let [a, b] = texts;
        distance(a, b, a.len(), b.len()) as u64
    }
}

recursion! {
    cached(key = "(usize, usize)", convert = { (row, column) });
    by_hand((usize, usize) = (row, column));
    fn paths(walls: &[Vec<bool>], row: usize, column: usize) -> u64 {
        if row == walls.len() || column == walls[row].len() || walls[row][column] {
            return 0;
        }
        if row + 1 == walls.len() && column + 1 == walls[row].len() {
            return 1;
        }
        paths(walls, row + 1, column).wrapping_add(paths(walls, row, column + 1))
    }
    fn solve(walls: &Vec<Vec<bool>>) -> u64 { paths(walls, 0, 0) }
}

recursion! {
    cached(key = "String", convert = { text.to_owned() });
    by_hand(&'a str = text);
    fn splits<'a>(words: &[String], text: &'a str) -> u64 {
        if text.is_empty() {
            return 1;
        }
        let rests = words.iter().filter_map(|word| text.strip_prefix(word.as_str()));
        rests.fold(0, |sum, rest| splits(words, rest).wrapping_add(sum))
    }
    fn solve(input: &(Vec<String>, Vec<String>)) -> u64 {
        let (words, texts) = input;
        texts.iter().fold(0, |sum, text| splits(words, text).wrapping_add(sum))
    }
}

type Graph = HashMap<String, Vec<String>>;

recursion! {
    cached(key = "String", convert = { from.to_owned() });
    by_hand(&'a str = from);
    fn routes<'a>(graph: &'a Graph, from: &'a str) -> u64 {
        match graph.get(from) {
            None => 1,
            Some(next) => next.iter().fold(0, |sum, to| routes(graph, to).wrapping_add(sum)),
        }
    }
    fn solve(graph: &Graph) -> u64 { routes(graph, "node-0") }
}

recursion! {
    cached(key = "(usize, u32)", convert = { (city, visited) });
    by_hand((usize, u32) = (city, visited));
    fn tour(distances: &[Vec<u32>], city: usize, visited: u32) -> u32 {
        (0..distances.len())
            .filter(|next| visited & (1 << next) == 0)
            .map(|next| distances[city][next] + tour(distances, next, visited | (1 << next)))
            .min()
            .unwrap_or(distances[city][0])
    }
    fn solve(distances: &Vec<Vec<u32>>) -> u64 { tour(distances, 0, 1).into() }
}

// Both arguments shrink, so nothing is passed down unchanged for long and each is part of every key.
recursion! {
    cached(key = "(Vec<u8>, Vec<usize>)", convert = { (cells.to_vec(), blocks.to_vec()) });
    by_hand((&'a [u8], &'a [usize]) = (cells, blocks));
    fn nonogram<'a>(cells: &'a [u8], blocks: &'a [usize]) -> u64 {
        let Some((&block, later)) = blocks.split_first() else {
            return u64::from(!cells.contains(&b'#'));
        };
        if cells.len() < block {
            return 0;
        }
        let skipped = if cells[0] == b'#' { 0 } else { nonogram(&cells[1..], blocks) };
        if cells[..block].contains(&b'.') || cells.get(block) == Some(&b'#') {
            return skipped;
        }
        skipped + nonogram(cells.get(block + 1..).unwrap_or_default(), later)
    }
    fn solve(rows: &Vec<(Vec<u8>, Vec<usize>)>) -> u64 {
        rows.iter().map(|(cells, blocks)| nonogram(cells, blocks)).sum()
    }
}

fn text(random: &mut Rng, length: usize) -> String {
    (0..length).map(|_| random.char('a'..='e')).collect()
}

fn node(number: usize) -> String {
    format!("node-{number}")
}

fn square<T>(side: usize, mut cell: impl FnMut(usize, usize) -> T) -> Vec<Vec<T>> {
    (0..side)
        .map(|row| (0..side).map(|column| cell(row, column)).collect())
        .collect()
}

fn nonogram_row(random: &mut Rng) -> (Vec<u8>, Vec<usize>) {
    let blocks: Vec<_> = (0..15).map(|_| random.usize(1..5)).collect();
    let mut cells = Vec::new();
    for &block in &blocks {
        cells.resize(cells.len() + block, b'#');
        cells.resize(cells.len() + random.usize(1..4), b'.');
    }
    for cell in cells.iter_mut().filter(|_| random.f32() < 0.8) {
        *cell = b'?';
    }
    (cells, blocks)
}

pub fn cases() -> Vec<Case> {
    let random = &mut Rng::with_seed(1);
    let texts = [text(random, 500), text(random, 500)];
    let walls = square(140, |row, column| {
        row != 0 && column != 139 && random.f32() < 0.05
    });
    let words: Vec<_> = (0..400).map(|n| text(random, 2 + n % 7)).collect();
    let sentences: Vec<_> = (0..200).map(|_| text(random, 60)).collect();
    let calls = sentences.len();
    let mut edges = |from: usize| (0..4).map(|_| node(from + random.usize(1..50))).collect();
    let graph = (0..5000).map(|from| (node(from), edges(from))).collect();
    let distances = square(15, |_, _| random.u32(1..1000));
    let rows = (0..200).map(|_| nonogram_row(random)).collect();
    vec![
        Case::new("edit distance: two texts", distance::solve, texts),
        Case::new("paths: a grid", paths::solve, walls),
        Case::new(
            "word splits: a word list, 200 calls",
            splits::solve,
            (words.clone(), sentences),
        )
        .borrowing(words, calls),
        Case::new("routes: a graph of string keys", routes::solve, graph),
        Case::new("tour: a matrix and a bit set", tour::solve, distances),
        Case::new(
            "nonogram: two shrinking slices, 200 calls",
            nonogram::solve,
            rows,
        ),
    ]
}
