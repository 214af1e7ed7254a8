//! Holds the union to every shape that has joined it, whatever their order.

use super::*;

fn shape(columns: &[(&str, SqlType)]) -> Shape {
    let columns = (1..).zip(columns).map(|(id, (name, sql_type))| Column::new(10 * id, *name, *sql_type, id > 1));
    contribution(&Shape { object_id: 7, columns: columns.collect(), key: vec![10] }, false)
}

fn unite_all(shapes: &[Shape]) -> Result<Shape, String> {
    let (mut union, mut last_id) = (empty(), 0);
    for (at, own) in shapes.iter().enumerate() {
        let others: Vec<_> = shapes[..at].iter().map(|other| ("other", other)).collect();
        union = unite(&union, own, &others, |_| true, &mut last_id).map_err(|conflict| conflict.to_string())?;
    }
    Ok(union)
}

#[test]
fn the_union_holds_each_shape_and_gives_each_of_its_columns_a_place() {
    use SqlType::*;
    let families: [&[SqlType]; 3] = [
        &[TinyInt, Int, BigInt, Decimal(9, 2), Decimal(20, 0)],
        &[VarChar(Some(5)), NVarChar(Some(3)), VarChar(Some(5000)), NVarChar(None)],
        &[DateTime, DateTime2(3), DateTime2(7)],
    ];
    let mut rng = fastrand::Rng::with_seed(19);
    for _ in 0..300 {
        let mut random = || {
            let mut columns: Vec<_> =
                ["a", "b", "c"].into_iter().zip(families).map(|(name, of)| (name, of[rng.usize(..of.len())])).collect();
            rng.shuffle(&mut columns);
            columns.truncate(rng.usize(..=3));
            shape(&[&[("id", Int)], &columns[..]].concat())
        };
        let shapes = [random(), random(), random(), random()];
        let union = unite_all(&shapes).unwrap();
        for own in &shapes {
            assert!(holds(&union, own), "{union:?} does not hold {own:?}");
            let filled = union
                .columns
                .iter()
                .filter_map(|it| Some((&it.name, &own.columns[source_of(own, &union, it.id)?].name)));
            assert_eq!(filled.filter(|(shared, own)| shared == own).count(), own.columns.len());
        }
    }
}

#[test]
fn types_that_no_type_holds_both_of_conflict() {
    use SqlType::*;
    for (one, other) in [(Int, VarChar(Some(9))), (Decimal(38, 0), Decimal(5, 2)), (BigInt, Float), (Date, Time(7))] {
        let conflict =
            unite_all(&[shape(&[("id", Int), ("v", one)]), shape(&[("id", Int), ("V", other)])]).unwrap_err();
        assert!(conflict.starts_with(&format!("other has the column `v` as {one}")), "{conflict}");
    }
    let conflict = unite_all(&[shape(&[("id", Int), ("v", Int)]), shape(&[("v", Int), ("id", Int)])]).unwrap_err();
    assert!(conflict.contains("the key (id), and this database has the key (v)"), "{conflict}");
}

#[test]
fn a_widened_value_is_the_same_number() {
    let decimal = |unscaled, scale| Value::Decimal { unscaled, scale };
    assert_eq!(widen(Value::Int(-12), SqlType::Decimal(12, 2)), decimal(-1200, 2));
    assert_eq!(widen(decimal(125, 1), SqlType::Decimal(12, 3)), decimal(12_500, 3));
    assert_eq!(widen(Value::Real(0.1), SqlType::Float), Value::Float(0.1_f32.into()));
}
