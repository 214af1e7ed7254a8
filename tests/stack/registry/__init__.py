"""A stand-in for Confluent Schema Registry: the Avro part of its REST API."""
