//! Builds a program with 200 memoized functions, once with each macro.

use std::error::Error;
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use crate::race::median;

/// Parameters, the arguments to call with, the return type and the body.
const SIGNATURES: [[&str; 4]; 4] = [
    ["n: u64", "n", "u64", "n * EDIT"],
    [
        "n: u64, flag: bool",
        "n, true",
        "f64",
        "(n * EDIT + u64::from(flag)) as f64",
    ],
    [
        "name: String",
        "n.to_string()",
        "String",
        "name.repeat(EDIT)",
    ],
    ["n: u32", "n as u32", "Vec<u32>", "vec![n; EDIT]"],
];

fn source(attribute: &str, edit: usize) -> String {
    let (mut functions, mut calls) = (String::new(), String::new());
    for (number, [parameters, arguments, output, body]) in (0..200).zip(SIGNATURES.iter().cycle()) {
        let body = body.replace(
            "EDIT",
            &(if number == 0 { edit } else { number } + 2).to_string(),
        );
        writeln!(
            functions,
            "#[{attribute}]\nfn f{number}({parameters}) -> {output} {{ {body} }}"
        )
        .unwrap();
        writeln!(calls, "    std::hint::black_box(f{number}({arguments}));").unwrap();
    }
    format!("{functions}fn main() {{\n    let n = std::env::args().count() as u64;\n{calls}}}\n")
}

fn cargo(project: &Path, arguments: &[&str]) -> Result<f64, Box<dyn Error>> {
    let start = Instant::now();
    let output = Command::new("cargo")
        .args(arguments)
        .current_dir(project)
        .env_remove("CARGO_TARGET_DIR")
        .output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(start.elapsed().as_secs_f64())
}

pub fn report() -> Result<(), Box<dyn Error>> {
    let bench = Path::new(env!("CARGO_MANIFEST_DIR"));
    let projects = [
        (
            "memo",
            format!("memo-core = {{ path = {:?} }}", bench.join("../memo-core")),
            "memo_core::memoize",
        ),
        (
            "cached",
            r#"cached = "4.2""#.into(),
            "cached::cached(max_size = 10_000)",
        ),
    ];
    let stages = [
        "everything, from clean",
        "the crate alone, from clean",
        "after editing one body",
        "the crate alone, release",
    ];
    let mut samples = [(); 2].map(|()| stages.map(|_| Vec::new()));
    for round in 0..3 {
        for ((name, dependency, attribute), samples) in projects.iter().zip(&mut samples) {
            eprintln!("compile time, {name}: round {} of 3", round + 1);
            let project = bench.join("target/compile").join(name);
            fs::create_dir_all(project.join("src"))?;
            let manifest = format!(
                "[package]\nname = \"program\"\nedition = \"2024\"\n[workspace]\n[dependencies]\n{dependency}\n"
            );
            fs::write(project.join("Cargo.toml"), manifest)?;
            fs::write(project.join("src/main.rs"), source(attribute, 0))?;
            cargo(&project, &["fetch"])?;
            cargo(&project, &["clean", "--profile", "dev"])?;
            samples[0].push(cargo(&project, &["build"])?);
            cargo(&project, &["clean", "--package", "program"])?;
            samples[1].push(cargo(&project, &["build"])?);
            fs::write(project.join("src/main.rs"), source(attribute, 1))?;
            samples[2].push(cargo(&project, &["build"])?);
            cargo(&project, &["build", "--release"])?;
            cargo(&project, &["clean", "--release", "--package", "program"])?;
            samples[3].push(cargo(&project, &["build", "--release"])?);
        }
    }
    println!(
        "\n### Compile time, 200 functions\n\n| build | memo, s | cached, s | memo ÷ cached |\n|---|--:|--:|--:|"
    );
    let [ours, theirs] = samples.map(|stages| stages.map(median));
    for ((stage, ours), theirs) in stages.iter().zip(ours).zip(theirs) {
        println!(
            "| {stage} | {ours:.2} | {theirs:.2} | **{:.2}** |",
            ours / theirs
        );
    }
    Ok(())
}
