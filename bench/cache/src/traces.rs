//! Replays recorded traces: how often a cache hits, and how long it spends computing things again.

use std::collections::HashSet;
use std::error::Error;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::{Duration, Instant};

use flate2::read::GzDecoder;
use memo_core::Cache;

struct Cell {
    trace: String,
    capacity: usize,
    keys: Vec<u64>,
}

fn for_each_cell(folder: &Path, mut visit: impl FnMut(&Cell)) -> Result<(), Box<dyn Error>> {
    let named = |path: &Path, error| format!("{}: {error}", path.display());
    let index = folder.join("peers.tsv");
    for line in fs::read_to_string(&index)
        .map_err(|error| named(&index, error))?
        .lines()
        .skip(1)
    {
        let mut fields = line.split_whitespace();
        let (Some(trace), Some(capacity)) = (fields.next(), fields.next()) else {
            continue;
        };
        let path = folder.join(format!("{trace}.txt.gz"));
        let lines = BufReader::new(GzDecoder::new(
            File::open(&path).map_err(|error| named(&path, error))?,
        ))
        .lines();
        let keys = lines
            .map(|line| Ok(line?.trim().parse()?))
            .collect::<Result<_, Box<dyn Error>>>()?;
        visit(&Cell {
            trace: trace.into(),
            capacity: capacity.parse()?,
            keys,
        });
    }
    Ok(())
}

/// For each request, whether it hit: in ours, LRU and quick_cache. Ours runs `body` on a miss.
fn replay(Cell { capacity, keys, .. }: &Cell, body: impl Fn(u64)) -> [Vec<bool>; 3] {
    let ours = Cache::new(*capacity);
    let mut lru = lru::LruCache::new((*capacity).try_into().unwrap());
    let mut quick = quick_cache::unsync::Cache::new(*capacity);
    [
        keys.iter()
            .map(|key| ours.with_status(key, || body(*key)).1 == memo_core::Status::Hit)
            .collect(),
        keys.iter().map(|key| lru.put(*key, ()).is_some()).collect(),
        keys.iter()
            .map(|key| quick.get(key).is_some() || (quick.insert(*key, ()), false).1)
            .collect(),
    ]
}

pub fn report_hit_ratios(folder: &Path) -> Result<(), Box<dyn Error>> {
    println!(
        "\n### Hit ratio, %\n\n| trace | capacity | memo | LRU | quick_cache |\n|---|--:|--:|--:|--:|"
    );
    let mut rows = Vec::new();
    for_each_cell(folder, |cell| {
        let percent = |hits: Vec<bool>| {
            hits.iter().filter(|hit| **hit).count() as f64 * 100.0 / hits.len() as f64
        };
        let ratios @ [ours, lru, quick] = replay(cell, |_| ()).map(percent);
        println!(
            "| {} | {} | {ours:.1} | {lru:.1} | {quick:.1} |",
            cell.trace, cell.capacity
        );
        rows.push(ratios);
    })?;
    let [ours, lru, quick] =
        [0, 1, 2].map(|which| rows.iter().map(|row| row[which]).sum::<f64>() / rows.len() as f64);
    let worst = rows
        .iter()
        .map(|[ours, lru, _]| ours - lru)
        .fold(f64::INFINITY, f64::min);
    println!(
        "| **mean** | | **{ours:.2}** | {lru:.2} | {quick:.2} |\n\nThe worst cell against LRU: {worst:+.1} points."
    );
    Ok(())
}

/// 80% of keys cost 5 µs, 15% cost 50 µs and 5% cost 500 µs.
fn cost(key: u64) -> Duration {
    Duration::from_micros(match fastrand::Rng::with_seed(key).u8(..100) {
        0..80 => 5,
        80..95 => 50,
        _ => 500,
    })
}

/// Our bodies really take their time, since that is how the policy learns it.
pub fn report_costs(folder: &Path) -> Result<(), Box<dyn Error>> {
    println!("\n### Seconds spent computing a key again\n");
    println!(
        "| trace | capacity | memo | LRU | quick_cache | memo ÷ the better |\n|---|--:|--:|--:|--:|--:|"
    );
    let mut ratios = Vec::new();
    for_each_cell(folder, |cell| {
        let spin = |key| {
            let end = Instant::now() + cost(key);
            while Instant::now() < end {}
        };
        let [ours, lru, quick] = replay(cell, spin).map(|hits| {
            let mut seen = HashSet::new();
            let again = cell
                .keys
                .iter()
                .zip(hits)
                .filter(|(key, hit)| !seen.insert(**key) && !hit);
            again
                .map(|(key, _)| cost(*key))
                .sum::<Duration>()
                .as_secs_f64()
        });
        let ratio = Some(ours / lru.min(quick)).filter(|ratio| ratio.is_finite());
        let shown = ratio.map_or("none".into(), |ratio| format!("{ratio:.2}"));
        println!(
            "| {} | {} | {ours:.3} | {lru:.3} | {quick:.3} | {shown} |",
            cell.trace, cell.capacity
        );
        ratios.extend(ratio);
    })?;
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    println!(
        "| **geometric mean of {}** | | | | | **{mean:.2}** |",
        ratios.len()
    );
    Ok(())
}
