//! Builds a program with 200 memoized functions, once with each macro.

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use memo_bench_support::race::median;

const FUNCTIONS: usize = 200;

/// Parameters, the arguments to call with, the return type and the body.
type Signature = [&'static str; 4];

const SHARED_TYPES: [Signature; 4] = [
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

/// The same shapes, where `KEY` and `VALUE` are wrappers that each function has to itself.
const OWN_TYPES: [Signature; 4] = [
    ["n: KEY<u64>", "KEY(n)", "VALUE<u64>", "VALUE(n.0 * EDIT)"],
    [
        "n: KEY<u64>, flag: bool",
        "KEY(n), true",
        "VALUE<f64>",
        "VALUE((n.0 * EDIT + u64::from(flag)) as f64)",
    ],
    [
        "name: KEY<String>",
        "KEY(n.to_string())",
        "VALUE<String>",
        "VALUE(name.0.repeat(EDIT))",
    ],
    [
        "n: KEY<u32>",
        "KEY(n as u32)",
        "VALUE<Vec<u32>>",
        "VALUE(vec![n.0; EDIT])",
    ],
];

const WRAPPERS: &str = "#[derive(Clone, PartialEq, Eq, Hash)]\nstruct KEY<T>(T);\n#[derive(Clone)]\nstruct VALUE<T>(T);\n";

fn source(signatures: &[Signature], attribute: &str, edit: usize) -> String {
    let (mut functions, mut calls) = (String::new(), String::new());
    for (number, [parameters, arguments, output, body]) in
        (0..FUNCTIONS).zip(signatures.iter().cycle())
    {
        let constant = if number == 0 { edit } else { number } + 2;
        let fill = |text: String| {
            text.replace("EDIT", &constant.to_string())
                .replace("KEY", &format!("Key{number}"))
                .replace("VALUE", &format!("Value{number}"))
        };
        let types = if parameters.contains("KEY") {
            WRAPPERS
        } else {
            ""
        };
        functions += &fill(format!(
            "{types}#[{attribute}]\nfn f{number}({parameters}) -> {output} {{ {body} }}\n"
        ));
        calls += &fill(format!(
            "    std::hint::black_box(f{number}({arguments}));\n"
        ));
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

#[derive(Clone, Copy)]
enum Build {
    Everything,
    Debug,
    Edit,
    Release,
}

const BUILDS: [(&str, Build); 4] = [
    ("everything from clean", Build::Everything),
    ("debug", Build::Debug),
    ("after editing one body", Build::Edit),
    ("release", Build::Release),
];

struct Project {
    folder: PathBuf,
    attribute: &'static str,
}

impl Project {
    fn create(
        name: &str,
        dependency: &str,
        attribute: &'static str,
    ) -> Result<Self, Box<dyn Error>> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../target/compile")
            .join(name);
        fs::create_dir_all(folder.join("src"))?;
        let manifest = format!(
            "[package]\nname = \"program\"\nedition = \"2024\"\n[workspace]\n[dependencies]\n{dependency}\n"
        );
        fs::write(folder.join("Cargo.toml"), manifest)?;
        Ok(Self { folder, attribute })
    }

    fn write(&self, source: &str) -> std::io::Result<()> {
        fs::write(self.folder.join("src/main.rs"), source)
    }

    /// The seconds that one build takes.
    fn time(&self, signatures: &[Signature], build: Build) -> Result<f64, Box<dyn Error>> {
        let profile = if matches!(build, Build::Release) {
            "release"
        } else {
            "dev"
        };
        let run =
            |command: &[&str]| cargo(&self.folder, &[command, &["--profile", profile]].concat());
        self.write("fn main() {}")?;
        if matches!(build, Build::Everything) {
            cargo(&self.folder, &["fetch"])?;
            run(&["clean"])?;
        } else {
            // Builds the dependencies, which are not timed.
            run(&["build"])?;
            run(&["clean", "--package", "program"])?;
        }
        self.write(&source(signatures, self.attribute, 0))?;
        if matches!(build, Build::Edit) {
            run(&["build"])?;
            self.write(&source(signatures, self.attribute, 1))?;
        }
        run(&["build"])
    }
}

pub fn report(only: &str, rounds: u64) -> Result<(), Box<dyn Error>> {
    let core = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../memo-core");
    let projects = [
        Project::create(
            "memo",
            &format!("memo-core = {{ path = {core:?} }}"),
            "memo_core::memoize",
        )?,
        Project::create(
            "cached",
            r#"cached = "4.2""#,
            "cached::cached(max_size = 10_000)",
        )?,
    ];
    println!(
        "\n### Compile time, {FUNCTIONS} functions\n\n| build | memo, s | cached, s | memo ÷ cached |\n|---|--:|--:|--:|"
    );
    for (pairs, signatures) in [(SHARED_TYPES.len(), SHARED_TYPES), (FUNCTIONS, OWN_TYPES)] {
        for (build_name, build) in BUILDS {
            let name = format!("{pairs} pairs of types, {build_name}");
            if !name.contains(only) {
                continue;
            }
            let mut samples = [Vec::new(), Vec::new()];
            for _ in 0..rounds {
                for (project, samples) in projects.iter().zip(&mut samples) {
                    samples.push(project.time(&signatures, build)?);
                }
            }
            let [ours, theirs] = samples.map(median);
            println!(
                "| {name} | {ours:.2} | {theirs:.2} | **{:.2}** |",
                ours / theirs
            );
        }
    }
    Ok(())
}
