"""`belfry up --demo`: sample users, templates and traffic. Every name in it is made up."""

from app.demo.traffic import DEMO_USER, demo_settings, likes, run_demo, set_up_demo

__all__ = ["DEMO_USER", "demo_settings", "likes", "run_demo", "set_up_demo"]
