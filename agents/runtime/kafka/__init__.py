"""The Kafka client. Nothing else imports aiokafka."""
